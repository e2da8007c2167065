#include "mccl/cli/sim/flags.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>

#include "mccl/cli/command.h"
#include "mccl/cli/sim/units.h"
#include "transport/os/clock.h"
#include "transport/ports/udp/udp.h"

enum {
  KIB = 1 << 10,
  MIB = 1 << 20,
  GIB = 1 << 30,
  /* As for a real interface, which also needs room for IPv6 and UDP headers. */
  LEAST_MTU = PORT_MIN_DATAGRAM_BYTES + UDP_V6_HEADERS_BYTES,
  MOST_MTU = 65535,
  LEAST_BUFFER_BYTES = 16 * KIB,
  /* Virtual time has no noise to average out, but a path takes a call or two to warm up. */
  DEFAULT_WARMUPS = 2,
  DEFAULT_ITERATIONS = 5,
  /* Beyond this many bytes in one call of all ranks, the defaults are 1. */
  LARGE_CALL_BYTES = GIB,
  /* What --cpu stands for. docs/tuning.md says how these were measured. */
  CPU_CALL_NS = 3400,
  CPU_MBIT = 19000,
};

#define MOST_LOSS 0.5
#define MOST_ROUND_TRIP_NS (2 * NS_PER_S)
#define MOST_DELAY_NS (3600 * NS_PER_S)

const char flags_usage[] =
    "usage: mccl sim OPERATION [OPTION...]\n\n"
    "Times an operation on a simulated network, with the library's own algorithms and protocol.\n"
    "It takes the operations and options of mccl bench, and these:\n\n"
    "      --hosts N                hosts (2), unless --ranks says how many there are in all\n"
    "      --ranks-per-host N       ranks that share a host's memory and cables (1)\n"
    "      --rails N                switched networks, each with a cable to every host (1)\n"
    "      --rate RATE              of each cable, in each direction (100Gb/s)\n"
    "      --round-trip TIME        between two hosts on one switch (10us)\n"
    "      --mtu N                  (1500)\n"
    "      --queue SIZE             of a switch, for each cable (4M)\n"
    "      --burst SIZE             make each cable a token bucket of this size, as tc-tbf does\n"
    "      --socket-buffer SIZE     as net.core.rmem_max would limit it (4M)\n"
    "      --hosts-per-switch N     put leaf switches of this size under a second tier\n"
    "      --oversubscription N:1   of a leaf's cables to that tier (1:1)\n"
    "      --direct-group N         also join each N hosts to each other, without a switch\n"
    "      --direct-links N         cables between two hosts of such a group (1)\n"
    "      --preset maia            groups of 4 with 3 direct links a pair, and 3 rails, at "
    "400Gb/s\n"
    "      --memory-rate RATE       at which a rank sends to others on its host (10GB/s)\n"
    "      --loss SHARE             of datagrams, such as 0.1% (0)\n"
    "      --slow-rank RANK:TIME    this rank starts each iteration late, as in 3:100us\n"
    "      --cut-rail RAIL:TIME     this rail goes silent at that time of the job, as in 1:5ms\n"
    "      --cpu                    charge a processor's time; without this, computing is free\n"
    "      --cpu-call TIME          the same, with this cost of one send or receive\n"
    "      --cpu-rate RATE          the same, with this rate of sending or receiving\n"
    "      --seed N                 decides the losses, and the timing of token buckets (0)\n"
    "      --trace FILE             write every rank's calls as a trace for Perfetto\n\n"
    "Here -w is 2 and -n is 5, but if all ranks' buffers exceed 1G together, -n is 1, and only\n"
    "the first measurement has a warm-up.\n"
    "With -c 0, which is the default for a large job, messages carry lengths and no payloads.\n";

enum {
  HOSTS = FIRST_EXTRA_FLAG,
  RANKS_PER_HOST,
  RAILS,
  RATE,
  ROUND_TRIP,
  MTU,
  QUEUE,
  BURST,
  SOCKET_BUFFER,
  HOSTS_PER_SWITCH,
  OVERSUBSCRIPTION,
  DIRECT_GROUP,
  DIRECT_LINKS,
  PRESET,
  MEMORY_RATE,
  LOSS,
  SLOW_RANK,
  CUT_RAIL,
  CPU,
  CPU_CALL,
  CPU_RATE,
  SEED,
  TRACE,
};

static const struct option extra_flags[] = {
    {"hosts", required_argument, NULL, HOSTS},
    {"ranks-per-host", required_argument, NULL, RANKS_PER_HOST},
    {"rails", required_argument, NULL, RAILS},
    {"rate", required_argument, NULL, RATE},
    {"round-trip", required_argument, NULL, ROUND_TRIP},
    {"mtu", required_argument, NULL, MTU},
    {"queue", required_argument, NULL, QUEUE},
    {"burst", required_argument, NULL, BURST},
    {"socket-buffer", required_argument, NULL, SOCKET_BUFFER},
    {"hosts-per-switch", required_argument, NULL, HOSTS_PER_SWITCH},
    {"oversubscription", required_argument, NULL, OVERSUBSCRIPTION},
    {"direct-group", required_argument, NULL, DIRECT_GROUP},
    {"direct-links", required_argument, NULL, DIRECT_LINKS},
    {"preset", required_argument, NULL, PRESET},
    {"memory-rate", required_argument, NULL, MEMORY_RATE},
    {"loss", required_argument, NULL, LOSS},
    {"slow-rank", required_argument, NULL, SLOW_RANK},
    {"cut-rail", required_argument, NULL, CUT_RAIL},
    {"cpu", no_argument, NULL, CPU},
    {"cpu-call", required_argument, NULL, CPU_CALL},
    {"cpu-rate", required_argument, NULL, CPU_RATE},
    {"seed", required_argument, NULL, SEED},
    {"trace", required_argument, NULL, TRACE},
    {0},
};

/* What a preset may choose. A flag overrides it, wherever it stands on the line. */
static const struct preset {
  const char *name;
  int hosts, rails, direct_group, direct_links;
  uint64_t mbit;
} plain = {"", 2, 1, 1, 1, 100000}, maia = {"maia", 4, 3, 4, 3, 400000};

struct parser {
  struct flags *flags;
  const struct preset *preset;
  bool charges_cpu;
};

static bool read_buffer_size(const char *flag, const char *text, size_t *bytes) {
  return command_read_size(flag, text, bytes) &&
         ((*bytes >= LEAST_BUFFER_BYTES && *bytes <= GIB) ||
          command_error("%s takes a size from 16K to 1G, not \"%s\"", flag, text));
}

static bool read_numbered_time(const char *flag, const char *text, struct numbered_time *value) {
  char *end;
  long number = strtol(text, &end, 10);
  if (end == text || number < 0 || number > INT_MAX || (*end != ':' && *end != '@'))
    return command_error("%s takes a number and a time, such as 1:5ms, not \"%s\"", flag, text);
  value->number = (int)number;
  return units_read_time(flag, end + 1, MOST_DELAY_NS, &value->ns);
}

static bool read_seed(const char *text, uint64_t *seed) {
  char *end;
  errno = 0;
  *seed = strtoull(text, &end, 10);
  return (*text >= '0' && *text <= '9' && !*end && !errno) ||
         command_error("--seed takes a whole number below 2^64, not \"%s\"", text);
}

static bool read_flag(void *subject, int flag, const char *text) {
  struct parser *parser = subject;
  struct flags *f = parser->flags;
  char name[32];
  snprintf(name, sizeof name, "--%s", extra_flags[flag - FIRST_EXTRA_FLAG].name);
  parser->charges_cpu |= flag == CPU || flag == CPU_CALL || flag == CPU_RATE;
  switch (flag) {
  case HOSTS: return command_read_number(name, text, 1, MCCL_MAX_RANKS, &f->hosts);
  case RANKS_PER_HOST:
    return command_read_number(name, text, 1, MCCL_MAX_RANKS, &f->ranks_per_host);
  case RAILS: return command_read_number(name, text, 0, MAX_DATAGRAM_PORTS, &f->rails);
  case RATE: return units_read_rate(name, text, &f->mbit);
  case ROUND_TRIP: return units_read_time(name, text, MOST_ROUND_TRIP_NS, &f->round_trip_ns);
  case MTU: return command_read_number(name, text, LEAST_MTU, MOST_MTU, &f->mtu);
  case QUEUE: return read_buffer_size(name, text, &f->queue_bytes);
  case BURST: return read_buffer_size(name, text, &f->burst_bytes);
  case SOCKET_BUFFER: return read_buffer_size(name, text, &f->socket_buffer_bytes);
  case HOSTS_PER_SWITCH:
    return command_read_number(name, text, 1, MCCL_MAX_RANKS, &f->hosts_per_switch);
  case OVERSUBSCRIPTION: return units_read_ratio(name, text, &f->oversubscription);
  case DIRECT_GROUP:
    return command_read_number(name, text, 1, MAX_DATAGRAM_PORTS + 1, &f->direct_group);
  case DIRECT_LINKS:
    return command_read_number(name, text, 1, MAX_DATAGRAM_PORTS, &f->direct_links);
  case PRESET:
    parser->preset = &maia;
    return strcasecmp(text, maia.name) == 0 ||
           command_error("unknown preset \"%s\"; the only one is maia", text);
  case MEMORY_RATE: return units_read_rate(name, text, &f->memory_mbit);
  case LOSS: return units_read_share(name, text, MOST_LOSS, &f->loss);
  case SLOW_RANK: return read_numbered_time(name, text, &f->slow_rank);
  case CUT_RAIL: return read_numbered_time(name, text, &f->cut_rail);
  case CPU_CALL: return units_read_time(name, text, NS_PER_MS, &f->cpu_call_ns);
  case CPU_RATE: return units_read_rate(name, text, &f->cpu_mbit);
  case SEED: return read_seed(text, &f->seed);
  case TRACE: f->trace_path = text; return true;
  default: return true;
  }
}

/* Ranks fill the hosts in order, so only the last host may have fewer. */
static bool count_ranks(struct flags *f, const struct preset *preset) {
  f->ranks = f->bench.ranks;
  if (!f->ranks_per_host)
    f->ranks_per_host = f->ranks && f->hosts ? howmany(f->ranks, f->hosts) : 1;
  if (!f->hosts) f->hosts = f->ranks ? howmany(f->ranks, f->ranks_per_host) : preset->hosts;
  if (!f->ranks) f->ranks = f->hosts * f->ranks_per_host;
  if (f->ranks > MCCL_MAX_RANKS)
    return command_error("%d hosts with %d ranks each make %d ranks, and the limit is %d", f->hosts,
                         f->ranks_per_host, f->ranks, MCCL_MAX_RANKS);
  if (howmany(f->ranks, f->ranks_per_host) != f->hosts)
    return command_error("%d ranks, with %d on a host, make %d hosts and not %d: leave out --ranks",
                         f->ranks, f->ranks_per_host, howmany(f->ranks, f->ranks_per_host),
                         f->hosts);
  return options_fit_ranks(&f->bench, f->ranks);
}

static bool check_cables(const struct flags *f) {
  if (flags_port_count(f) > MAX_DATAGRAM_PORTS)
    return command_error(
        "%d rails and %d direct links make %d cables for a host, and the limit is %d", f->rails,
        flags_port_count(f) - f->rails, flags_port_count(f), MAX_DATAGRAM_PORTS);
  if (f->hosts % f->direct_group)
    return command_error("%d hosts do not form direct groups of %d: use a multiple of %d", f->hosts,
                         f->direct_group, f->direct_group);
  if (f->rails == 0 && f->hosts > f->direct_group)
    return command_error("with no rail, %d hosts cannot all reach each other: --rails takes at "
                         "least 1, unless all hosts are in one --direct-group",
                         f->hosts);
  if (f->oversubscription > 1 && !f->hosts_per_switch)
    return command_error("--oversubscription is that of a second tier: add --hosts-per-switch");
  return true;
}

static bool check_faults(const struct flags *f) {
  if (f->slow_rank.number >= f->ranks)
    return command_error("--slow-rank is %d, but the ranks are 0 to %d", f->slow_rank.number,
                         f->ranks - 1);
  if (f->cut_rail.number >= f->rails)
    return command_error("--cut-rail is %d, but rails count from 0, and --rails is %d",
                         f->cut_rail.number, f->rails);
  if (f->cut_rail.number != NONE && f->rails == 1 && f->hosts > f->direct_group)
    return command_error("--cut-rail would cut the only rail: --rails takes at least 2 for that");
  return true;
}

static bool fill_in_defaults(struct flags *f, const struct parser *parser) {
  const struct preset *preset = parser->preset;
  if (f->rails == NONE) f->rails = preset->rails;
  if (!f->direct_group && f->direct_links && preset->direct_group == 1)
    return command_error("--direct-links are those of a group: add --direct-group");
  if (!f->direct_group) f->direct_group = preset->direct_group;
  if (!f->direct_links) f->direct_links = preset->direct_links;
  if (!f->mbit) f->mbit = preset->mbit;
  if (!parser->charges_cpu) f->cpu_call_ns = f->cpu_mbit = 0;
  if (!count_ranks(f, preset)) return false;
  bool is_large = f->bench.max_bytes * (size_t)f->ranks > LARGE_CALL_BYTES;
  f->warms_up_once = is_large && f->bench.warmups == NONE;
  if (f->bench.warmups == NONE) f->bench.warmups = is_large ? 1 : DEFAULT_WARMUPS;
  if (f->bench.iterations == NONE) f->bench.iterations = is_large ? 1 : DEFAULT_ITERATIONS;
  return true;
}

bool flags_parse(struct flags *flags, int argc, char **argv) {
  *flags = (struct flags){.bench = options_defaults,
                          .rails = NONE,
                          .oversubscription = 1,
                          .round_trip_ns = 10 * NS_PER_US,
                          .mtu = 1500,
                          .queue_bytes = 4 * MIB,
                          .socket_buffer_bytes = 4 * MIB,
                          .memory_mbit = 80000,
                          .slow_rank.number = NONE,
                          .cut_rail.number = NONE,
                          .cpu_call_ns = CPU_CALL_NS,
                          .cpu_mbit = CPU_MBIT};
  flags->bench.warmups = flags->bench.iterations = flags->bench.checks = NONE;
  struct parser parser = {.flags = flags, .preset = &plain};
  struct extra_flags extra = {extra_flags, read_flag, &parser};
  if (!options_parse(&flags->bench, &extra, argc, argv)) return false;
  return flags->bench.help ||
         (fill_in_defaults(flags, &parser) && check_cables(flags) && check_faults(flags));
}
