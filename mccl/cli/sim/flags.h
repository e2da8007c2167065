/* The command line of `mccl sim`. */
#ifndef MCCL_CLI_SIM_FLAGS_H
#define MCCL_CLI_SIM_FLAGS_H

#include "mccl/cli/bench/options.h"

enum { NONE = -1 };

/* A rank or a rail, and a time. */
struct numbered_time {
  int number; /* may be NONE */
  uint64_t ns;
};

struct flags {
  /* Its `checks` is NONE if they were not given. Without checks, only lengths are carried. */
  struct options bench;
  int ranks, hosts, ranks_per_host;
  int rails; /* switched ones */
  int direct_group, direct_links;
  int hosts_per_switch; /* 0: all */
  double oversubscription;
  uint64_t mbit, round_trip_ns;
  int mtu;
  size_t queue_bytes, burst_bytes, socket_buffer_bytes;
  uint64_t memory_mbit;
  double loss;
  struct numbered_time slow_rank, cut_rail;
  uint64_t cpu_call_ns, cpu_mbit; /* both are 0 without --cpu */
  uint64_t seed;
  bool warms_up_once;     /* and not before each measurement */
  const char *trace_path; /* NULL: none */
};

extern const char flags_usage[];

/* Returns false after printing an error, also for a topology that cannot exist. */
bool flags_parse(struct flags *flags, int argc, char **argv);

/* The ports of one host: its rails, and then its direct links. */
static inline int flags_port_count(const struct flags *flags) {
  return flags->rails + (flags->direct_group - 1) * flags->direct_links;
}

#endif
