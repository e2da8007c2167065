#include "mccl/cli/sim/memory.h"

#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>

#include "mccl/base/container_of.h"
#include "mccl/cli/command.h"
#include "mccl/cli/sim/units.h"
#include "mccl/comm/join.h"
#include "mccl/sim/queues.h"
#include "transport/net/network_peer.h"

enum {
  MOST_PAYLOAD_BYTES = 256 << 20, /* in one buffer of all ranks */
  /* A rank checks each element of a reduction against every rank's, until the pattern repeats. */
  PATTERN_BYTES = 64 << 10,
  MOST_CHECKED_BYTES = 128 << 20,
  /* These two were measured: a rank's stack and state, and what it keeps for every other rank. */
  RANK_BYTES = 256 << 10,
  PAIR_BYTES = 640,
  PROBED_LINKS = 2 * JOIN_CHECKED_EACH_WAY, /* at start-up */
  /* The links of this many ranks stand for those of all. */
  SAMPLED_RANKS = 5,
  MOST_SAMPLED_SIZES = 64,
};

bool memory_suits_payloads(const struct flags *flags) {
  size_t ranks = flags->ranks, bytes = flags->bench.max_bytes;
  bool reduces = flags->bench.operation->traits & REDUCES;
  return ranks * bytes <= MOST_PAYLOAD_BYTES &&
         (!reduces || ranks * ranks * MIN(bytes, PATTERN_BYTES) <= MOST_CHECKED_BYTES);
}

/* One rank, alone, whose call is ended as soon as it has opened its links. */
struct probe {
  struct scheduler scheduler;
  struct bench_call call;
};

static void end_call(struct scheduler *scheduler, enum movement movement) {
  (void)movement;
  health_close(&CONTAINER_OF(scheduler, struct probe, scheduler)->call.comm->health);
}

struct link_use {
  double links; /* of one rank */
  double capacity_bytes;
};

static struct link_use probe_rank(const struct flags *flags, const struct setup *setup, int rank,
                                  size_t bytes, char *buffers) {
  const struct options *options = &flags->bench;
  const struct element_type *type = options->type;
  bool is_rooted = options->operation->traits & (FROM_ROOT | TO_ROOT);
  struct probe probe = {.scheduler.after_pass = end_call,
                        .call = {.operation = options->operation,
                                 .rank = rank,
                                 .ranks = flags->ranks,
                                 .root = is_rooted ? MAX(options->root, 0) : 0,
                                 .type = type ? type->id : mcclFloat32,
                                 .op = mcclSum,
                                 .wire = options->wire}};
  struct queues *queues = queues_create(&(struct queues_plan){.ranks = flags->ranks});
  mcclComm_t comm = probe.call.comm = sim_comm_create(
      &setup->job.comm, rank, queues_transport(queues, rank, NULL, NULL), NULL, &probe.scheduler);
  size_t element_bytes = type ? (size_t)type->bytes : sizeof(float);
  call_set_size(&probe.call, bytes / element_bytes);
  call_set_buffers(&probe.call, false, buffers, buffers + bytes, element_bytes);
  options->operation->run(&probe.call);
  struct link_capacity capacity = comm->members.tuning.capacity[CHANNEL_COLLECTIVE];
  struct link_use use = {(double)queues_read_counters(queues, rank).links,
                         (double)capacity.messages * capacity.message_bytes};
  sim_comm_free(comm);
  queues_free(queues);
  return use;
}

static int compare_links(const void *a, const void *b) {
  double left = ((const struct link_use *)a)->links, right = ((const struct link_use *)b)->links;
  return (left > right) - (left < right);
}

/* Takes the median, since a root or an owner of data has far more links than most ranks. Each link
 * of such a rank is also one of an ordinary rank. */
static struct link_use probe_job(const struct flags *flags, const struct setup *setup,
                                 size_t bytes) {
  size_t mapped_bytes = 2 * bytes + 1;
  char *buffers = mmap(NULL, mapped_bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  REQUIRE(buffers != MAP_FAILED, "no address space for buffers of %zu bytes: lower -e", bytes);
  struct link_use uses[SAMPLED_RANKS];
  for (int i = 0; i < SAMPLED_RANKS; i++)
    uses[i] =
        probe_rank(flags, setup, (2 * i + 1) * flags->ranks / (2 * SAMPLED_RANKS), bytes, buffers);
  munmap(buffers, mapped_bytes);
  qsort(uses, SAMPLED_RANKS, sizeof *uses, compare_links);
  return uses[SAMPLED_RANKS / 2];
}

/* Of a job that makes calls of this size. */
static double needed_bytes(const struct flags *flags, const struct setup *setup, size_t bytes) {
  double ranks = flags->ranks, ports = flags_port_count(flags);
  double own = RANK_BYTES + ranks * PAIR_BYTES + ports * (double)sizeof(struct sim_port);
  if (flags->bench.checks) own += 2 * (double)bytes;
  struct link_use use = probe_job(flags, setup, bytes);
  double paths = MIN(ports * setup->fabric.rails[0].flows, MAX_PATHS);
  double connection = (double)sizeof(struct net_peer) + paths * (double)sizeof(struct path);
  /* A message is held at both of its ends, but not all links are full at once. Large all-reduces
   * were measured to take 1 to 1.5 times their links' capacity. */
  double messages = MIN(1.5 * use.links * use.capacity_bytes, 4 * (double)bytes);
  return ranks * (own + (use.links + MIN(ranks, PROBED_LINKS)) * connection + messages);
}

static double available_bytes(void) {
  double memory = command_host_memory_bytes();
  struct rlimit limit;
  bool is_limited = getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
  return is_limited && (double)limit.rlim_cur < memory ? (double)limit.rlim_cur : memory;
}

bool memory_fits(const struct flags *flags, const struct setup *setup) {
  const struct options *options = &flags->bench;
  double available = available_bytes();
  if (available == 0) return true;
  if ((double)options->max_bytes > 0x1p40)
    return command_error("-e is %s, and the limit is 1T",
                         units_format_size(options->max_bytes).text);
  size_t fitting = 0, bytes = options->min_bytes;
  for (int i = 0; i < MOST_SAMPLED_SIZES; i++) {
    double needed = needed_bytes(flags, setup, bytes);
    if (needed > available) {
      char advice[64] = "use fewer ranks or a smaller size";
      if (i > 0)
        snprintf(advice, sizeof advice, "use fewer ranks, or -e %s",
                 units_format_size(fitting).text);
      return command_error("%d ranks need about %.1f GiB for a size of %s, and the limit on this "
                           "host is %.1f GiB: %s%s",
                           flags->ranks, needed / 0x1p30, units_format_size(bytes).text,
                           available / 0x1p30, advice,
                           options->checks ? ", or carry no payloads with -c 0" : "");
    }
    if (bytes == options->max_bytes) break;
    fitting = bytes;
    bytes = MIN(MAX(options_next_size(options, bytes), 2 * bytes), options->max_bytes);
  }
  return true;
}
