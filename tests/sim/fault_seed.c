/* Derives a network, a job and its faults from a seed. The job runs twice. The first run has no
 * faults: it supplies the packets to replay, and its duration says when faults should be
 * scheduled. */
#include "mccl/sim/dice.h"
#include "tests/sim/cipher_watch.h"
#include "tests/sim/cluster.h"
#include "tests/sim/simulations.h"
#include "transport/reliable/bytes.h"

enum {
  MOST_RANKS = 8,
  MOST_SIDE_GROUPS = 64,
  MOST_RIVAL_BYTES = 64 << 20,
  /* Enough for the largest message, one packet at a time. */
  TIMEOUT_ROUND_TRIPS = 200,
};

#define LONGEST_FAULT_NS (3 * NS_PER_S)
/* Covers a probe's longest backoff and a search for the datagram size, several times over. */
#define RECOVERY_NS (5 * NS_PER_S)

static struct rail draw_rail(uint64_t *random, enum port_kind kind) {
  struct rail rail = {.kind = kind, .flows = 1};
  rail.mbit = draw_between(random, 100, 100000);
  rail.latency_ns = draw_between(random, NS_PER_US, NS_PER_MS);
  if (one_in(random, 5)) rail.latency_ns = draw_between(random, NS_PER_MS / 2, 80 * NS_PER_MS);
  rail.flow_skew_ns = draw(random) % rail.latency_ns;
  rail.queue_bytes = draw_between(random, 16 << 10, 4 << 20);
  rail.mark_bytes = one_in(random, 3) ? rail.queue_bytes / 4 : 0;
  rail.send_buffer_bytes = draw_between(random, 1 << 10, 4 << 20);
  if (kind == PORT_VERBS) {
    rail.datagram_bytes = DRAW_ONE_OF(random, 1024, 4096);
    rail.receive_credits = draw_between(random, 16, 496);
    return rail;
  }
  rail.flows = DRAW_ONE_OF(random, 1, 1, 2, 4);
  rail.datagram_bytes = DRAW_ONE_OF(random, 1024, 1232, 1472, 1472, 8972, 65508);
  rail.receive_credits = draw_between(random, 64, 8192);
  return rail;
}

static struct fabric draw_topology(uint64_t *random, int ranks) {
  struct fabric topology = {.hosts = ranks, .rail_count = DRAW_ONE_OF(random, 1, 1, 2, 2, 3)};
  topology.routed = one_in(random, 3);
  for (unsigned i = 0; i < topology.rail_count; i++)
    topology.rails[i] = draw_rail(random, one_in(random, 5) ? PORT_VERBS : PORT_UDP);
  return topology;
}

static uint64_t longest_round_trip_ns(const struct fabric *topology) {
  uint64_t longest_ns = 0;
  for (const struct rail *rail = topology->rails; rail < topology->rails + topology->rail_count;
       rail++)
    longest_ns = max_u64(longest_ns, 2 * (rail->latency_ns + rail->flows * rail->flow_skew_ns));
  return longest_ns;
}

/* Just below the point where a field of that many bits wraps. */
static uint64_t near_wrap(uint64_t *random, uint64_t bits, uint64_t most_distance) {
  return (UINT64_C(1) << bits) - draw_between(random, 1, most_distance);
}

static struct protocol_limits draw_limits(uint64_t *random) {
  struct protocol_limits limits = PROTOCOL_DEFAULTS;
  if (!one_in(random, 4)) limits.epoch_bits = 2 + draw_below(random, 9);
  if (one_in(random, 2)) limits.window_packets = draw_between(random, 1, RECEIVED_SET_WINDOW);
  if (!one_in(random, 8))
    limits.first_packet_number =
        near_wrap(random, DRAW_ONE_OF(random, 16, 24, 31, 32, 32, 48), 2000);
  if (!one_in(random, 8))
    limits.first_message = near_wrap(random, DRAW_ONE_OF(random, 8, 15, 16, 32), 50);
  return limits;
}

static struct job_plan draw_job(uint64_t *random, int ranks) {
  struct job_plan job = {0};
  struct link_capacity capacity[CHANNEL_COUNT] = {{0}};
  size_t most_count = draw_between(random, 1 << 11, 1 << 19) / ranks;
  if (!one_in(random, 4)) {
    for (int channel = 0; channel < CHANNEL_COUNT; channel++) {
      capacity[channel].message_bytes = 64 * draw_between(random, 1, 1024);
      capacity[channel].messages = draw_between(random, channel ? 1 : 2, 255);
    }
    most_count = min_u64(most_count, 64 * capacity[CHANNEL_COLLECTIVE].message_bytes / ranks);
  }
  job.program = program_draw(random, ranks, most_count);
  memcpy(job.program.capacity, capacity, sizeof capacity);
  job.messages = one_in(random, 2) ? draw_between(random, 1, 600 / ranks) : 0;
  job.reads_late = one_in(random, 3);
  job.secret_seed = draw(random);
  job.salt_seed = draw(random);
  return job;
}

static struct cluster_plan draw_cluster(uint64_t *random) {
  int ranks = one_in(random, 3) ? 2 : 2 + draw_below(random, MOST_RANKS - 1);
  struct cluster_plan plan = {.job_count = 1};
  plan.topology = draw_topology(random, ranks);
  plan.jobs[0] = draw_job(random, ranks);
  plan.limits = draw_limits(random);
  plan.timeout_ns = RECOVERY_NS + TIMEOUT_ROUND_TRIPS * longest_round_trip_ns(&plan.topology);
  plan.cipher = one_in(random, 4) ? AEAD_OPENSSL : AEAD_FASTEST;
  plan.reaction_ns = draw_between(random, 500, 200 * NS_PER_US);
  plan.spin_ns = DRAW_ONE_OF(random, 0, 50 * NS_PER_US, 2 * NS_PER_MS);
  plan.passes = draw_between(random, 1, 1000);
  plan.orderly = plan.topology.rail_count == 1 && plan.topology.rails[0].flows == 1;
  if (one_in(random, 2))
    plan.jobs[0].side =
        (struct side_plan){(int)draw_between(random, 1, MOST_SIDE_GROUPS), draw(random)};
  if (one_in(random, 4)) plan.job_count = MOST_JOBS;
  return plan;
}

/* The stripes have the same secret, salts and packet numbers, so that only their own numbers keep
 * their keys apart. */
static void copy_to_stripes(struct cluster_plan *plan) {
  for (int i = 1; i < plan->job_count; i++) {
    plan->jobs[i] = plan->jobs[0];
    plan->jobs[i].stripe = i;
  }
}

static int any_or_one(uint64_t *random, unsigned count) {
  return one_in(random, 2) ? ANY : draw_below(random, (int)count);
}

static void draw_strength(uint64_t *random, struct fault *fault) {
  fault->permille = (int)draw_between(random, 5, 600);
  fault->amount = draw_between(random, NS_PER_US, 100 * NS_PER_MS);
  switch (fault->kind) {
  case FAULT_LOSS: fault->amount = draw_between(random, 1, 100); return;
  case FAULT_NARROWING: fault->amount = draw_between(random, PORT_MIN_DATAGRAM_BYTES, 9000); break;
  case FAULT_POLICING: fault->amount = draw_between(random, 10, 10000); break;
  case FAULT_NO_ECN:
  case FAULT_NO_SEGMENTATION:
  case FAULT_DELAY:
  case FAULT_CUT:
  case FAULT_DEAD_PATH: break;
  default: return;
  }
  fault->permille = 1000;
}

/* Returns whether every pair of ranks keeps a path in both directions, so that the fault may be
 * permanent. */
static bool is_survivable(const struct fault *fault) {
  if (fault->kind == FAULT_NARROWING || fault->kind == FAULT_NO_ECN ||
      fault->kind == FAULT_NO_SEGMENTATION)
    return true;
  return (fault->kind == FAULT_DEAD_PATH || fault->kind == FAULT_CUT) && fault->rail > 0;
}

static struct fault draw_fault(uint64_t *random, const struct fabric *topology,
                               uint64_t duration_ns) {
  struct fault fault = {.kind = draw_below(random, FAULT_KINDS)};
  fault.start_ns = one_in(random, 4) ? 0 : draw(random) % duration_ns;
  uint64_t longest_ns = one_in(random, 3) ? LONGEST_FAULT_NS : 4 * duration_ns;
  fault.end_ns = fault.start_ns + draw_between(random, longest_ns / 64 + 1, longest_ns + 1);
  fault.from = any_or_one(random, topology->hosts);
  fault.to = any_or_one(random, topology->hosts);
  if (fault.to == fault.from) fault.to = ANY;
  if (fault.from == ANY && (fault.kind == FAULT_CUT || fault.kind == FAULT_PAUSE))
    fault.from = (fault.to + 1) % topology->hosts;
  fault.rail = any_or_one(random, topology->rail_count);
  fault.flow = one_in(random, 6) ? draw_below(random, 2) : ANY;
  draw_strength(random, &fault);
  if (is_survivable(&fault) && one_in(random, 3)) fault.end_ns = NEVER_NS;
  return fault;
}

/* The rival sends for as long as the job took alone, up to a limit. */
static struct cubic_plan draw_rival(uint64_t *random, const struct fabric *topology,
                                    uint64_t duration_ns) {
  struct cubic_plan rival = {.host = draw_below(random, topology->hosts)};
  rival.start_ns = draw(random) % duration_ns;
  uint64_t mbit = max_u64(topology->rails[0].mbit, 1);
  rival.end_ns = rival.start_ns + min_u64(duration_ns, MOST_RIVAL_BYTES * UINT64_C(8000) / mbit);
  return rival;
}

static bool can_overtake(const struct faults *faults) {
  for (int i = 0; i < faults->count; i++) {
    enum fault_kind kind = faults->list[i].kind;
    if (kind == FAULT_REORDERING || kind == FAULT_DELAY || kind == FAULT_DUPLICATION ||
        kind == FAULT_REPLAY)
      return true;
  }
  return false;
}

static void print_plan(const struct cluster_plan *plan) {
  const struct job_plan *job = &plan->jobs[0];
  printf("%" PRIu64 " messages%s; reaction %" PRIu64 " ns, spin %" PRIu64 " ns, %u passes\n",
         job->messages, job->reads_late ? " read late" : "", plan->reaction_ns, plan->spin_ns,
         plan->passes);
  printf("%d stripes, %d side groups\n", plan->job_count, job->side.groups);
  printf("epochs of 2^%u, window %u, first packet number %#" PRIx64 ", first message %#" PRIx64
         "\n",
         plan->limits.epoch_bits, plan->limits.window_packets, plan->limits.first_packet_number,
         plan->limits.first_message);
  for (unsigned i = 0; i < plan->topology.rail_count; i++) {
    const struct rail *rail = &plan->topology.rails[i];
    printf("rail %u: %s%s, %" PRIu64 " Mb/s, %" PRIu64 " ns, %u flows, datagrams %u, queue %" PRIu64
           ", send buffer %" PRIu64 ", credits %u\n",
           i, port_kind_name(rail->kind), plan->topology.routed ? ", routed" : "", rail->mbit,
           rail->latency_ns, rail->flows, rail->datagram_bytes, rail->queue_bytes,
           rail->send_buffer_bytes, rail->receive_credits);
  }
  program_print(&job->program);
}

static void print_faults(const struct faults *faults) {
  for (int i = 0; i < faults->count; i++) {
    const struct fault *fault = &faults->list[i];
    printf("fault: %s from %" PRIu64 " us to %" PRIu64
           " us, %d > %d, rail %d, flow %d, %d in 1000, "
           "amount %" PRIu64 "\n",
           fault_name(fault->kind), fault->start_ns / NS_PER_US, fault->end_ns / NS_PER_US,
           fault->from, fault->to, fault->rail, fault->flow, fault->permille, fault->amount);
  }
}

static void add_up(struct tally *tally, const struct outcome *outcome,
                   const struct faults *faults) {
  tally->datagrams += outcome->wire.datagrams;
  tally->queue_drops += outcome->wire.queue_drops;
  tally->buffer_drops += outcome->wire.buffer_drops;
  tally->retransmissions += outcome->retransmissions;
  tally->rejected += outcome->rejected;
  tally->resets_in_flight += outcome->resets_in_flight;
  tally->history += outcome->wire.history;
  for (int kind = 0; kind < FAULT_KINDS; kind++)
    tally->seeds_struck[kind] += faults->hits[kind] > 0;
}

void fault_seed_run(uint64_t seed, bool traced, struct tally *tally) {
  uint64_t random = seed;
  struct cluster_plan plan = draw_cluster(&random);
  plan.traced = traced;
  if (traced) print_plan(&plan);
  copy_to_stripes(&plan);
  cipher_watch_start(plan.limits.epoch_bits);
  struct recording earlier = {0}, recording = {0};
  struct outcome undisturbed = cluster_run(&plan, &(struct faults){.recording = &earlier});

  /* A new secret or new salts must each be enough to keep the two jobs' packets apart. */
  struct job_plan *job = &plan.jobs[0];
  *(one_in(&random, 2) ? &job->secret_seed : &job->salt_seed) += 1;
  copy_to_stripes(&plan);
  struct faults faults = {.random = draw(&random), .recording = &recording, .earlier = &earlier};
  faults.count = 1 + draw_below(&random, MOST_FAULTS);
  for (int i = 0; i < faults.count; i++)
    faults.list[i] = draw_fault(&random, &plan.topology, undisturbed.end_ns);
  if (one_in(&random, 6)) plan.rival = draw_rival(&random, &plan.topology, undisturbed.end_ns);
  plan.orderly &= !can_overtake(&faults);
  if (traced) print_faults(&faults);
  struct outcome outcome = cluster_run(&plan, &faults);

  tally->calls += job->program.call_count;
  tally->side_groups += job->side.groups;
  tally->shared_seeds += outcome.rival_bytes > 0;
  tally->striped_seeds += plan.job_count > 1;
  add_up(tally, &outcome, &faults);
  recording_free(&earlier);
  recording_free(&recording);
}
