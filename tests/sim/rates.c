/* Scenarios that must reach a share of the rate, with the library's own tuning and limits. The time
 * is virtual, so the figures are the same on every machine. A rate counts the caller's bytes only:
 * headers, framing and acknowledgements all count against it. */
#include <unistd.h>

#include "tests/sim/cipher_watch.h"
#include "tests/sim/cluster.h"
#include "tests/sim/simulations.h"
#include "transport/reliable/bytes.h"

enum { EXIT_SKIPPED = 77 };
enum { KIB = 1 << 10, MIB = 1 << 20, ETHERNET = 1500 - 28, JUMBO = 9000 - 28 };

struct scenario {
  const char *name;
  struct cluster_plan plan;
  struct faults faults;
};

/* UDP with the socket buffers that the library asks for, which the kernel doubles. */
static struct rail *add_rail(struct scenario *scenario, uint64_t mbit, uint64_t latency_ns,
                             uint32_t datagram_bytes, uint64_t queue_bytes) {
  struct fabric *topology = &scenario->plan.topology;
  struct rail *rail = &topology->rails[topology->rail_count++];
  *rail = (struct rail){.mbit = mbit,
                        .latency_ns = latency_ns,
                        .flows = 4,
                        .datagram_bytes = datagram_bytes,
                        .queue_bytes = queue_bytes,
                        .send_buffer_bytes = 8 * MIB,
                        .receive_credits = 8 * KIB};
  return rail;
}

static struct job_plan *add_job(struct scenario *scenario, int ranks) {
  struct cluster_plan *plan = &scenario->plan;
  struct job_plan *job = &plan->jobs[plan->job_count++];
  *job = (struct job_plan){.program.ranks = ranks, .secret_seed = plan->job_count};
  plan->topology.hosts += ranks;
  return job;
}

/* `bytes` stands for the public call's count. */
static void add_calls(struct job_plan *job, int calls, enum collective collective, size_t bytes) {
  struct program *program = &job->program;
  for (; calls > 0; calls--, program->call_count++)
    program->calls[program->call_count] = (struct planned_call){
        .collective = collective, .count = bytes / 4, .in_place = true, .seed = calls};
}

static void add_fault(struct scenario *scenario, struct fault fault) {
  fault.from = fault.kind == FAULT_PAUSE ? fault.from : ANY;
  fault.to = fault.flow = ANY;
  scenario->faults.list[scenario->faults.count++] = fault;
}

static struct outcome run(struct scenario *scenario) {
  cipher_watch_start(scenario->plan.limits.epoch_bits);
  return cluster_run(&scenario->plan, &scenario->faults);
}

static double percent_of_rate(double bytes, struct period period, uint64_t mbit) {
  return 100 * bytes * 8000 / (double)(period.end_ns - period.start_ns) / (double)mbit;
}

static void expect(const struct scenario *scenario, const char *what, double percent, double low,
                   double high) {
  printf("%-13s %6.2f%%  %s\n", scenario->name, percent, what);
  REQUIRE(percent >= low && percent <= high, "that is not from %g%% to %g%%", low, high);
}

static void expect_rate(const struct scenario *scenario, double bytes, struct period period,
                        double low) {
  expect(scenario, "of the rate",
         percent_of_rate(bytes, period, scenario->plan.topology.rails[0].mbit), low, 100);
}

static void expect_resent(const struct scenario *scenario, const struct outcome *outcome,
                          double high) {
  expect(scenario, "of the datagrams were sent again",
         100.0 * (double)outcome->retransmissions / (double)outcome->wire.datagrams, 0, high);
}

/* The first call makes the connections and probes their paths, and the second is timed. */
static void all_reduce_at_100_gbit(struct scenario *scenario, int ranks, size_t bytes) {
  add_rail(scenario, 100000, 10 * NS_PER_US, JUMBO, 2 * MIB);
  struct job_plan *job = add_job(scenario, ranks);
  add_calls(job, 1, COLLECTIVE_ALL_REDUCE, 2 * MIB);
  add_calls(job, 1, COLLECTIVE_ALL_REDUCE, bytes);
  struct outcome outcome = run(scenario);
  expect_rate(scenario, 2.0 * (double)bytes * (ranks - 1) / ranks, outcome.calls[0][1], 85);
  expect_resent(scenario, &outcome, 1);
}

static void ranks_8(struct scenario *scenario) { all_reduce_at_100_gbit(scenario, 8, 32 * MIB); }

static void ranks_128(struct scenario *scenario) {
  if (sysconf(_SC_PHYS_PAGES) < (6L << 30) / sysconf(_SC_PAGESIZE)) {
    printf("%s is skipped: it needs a machine with 6 GiB of memory\n", scenario->name);
    exit(EXIT_SKIPPED);
  }
  all_reduce_at_100_gbit(scenario, 128, 16 * MIB);
}

/* The switch's queue is a tenth of what the link holds. */
static void long_link(struct scenario *scenario) {
  add_rail(scenario, 1000, 10 * NS_PER_MS, ETHERNET, 256 * KIB);
  struct job_plan *job = add_job(scenario, 2);
  add_calls(job, 1, COLLECTIVE_BROADCAST, 128 * MIB);
  add_calls(job, 1, COLLECTIVE_ALL_REDUCE, 128 * MIB);
  struct outcome outcome = run(scenario);
  expect(scenario, "of the rate one way, from a cold start",
         percent_of_rate(128.0 * MIB, outcome.calls[0][0], 1000), 80, 100);
  expect_rate(scenario, 128.0 * MIB, outcome.calls[0][1], 80);
}

/* The socket buffer that most systems allow holds a twentieth of what the link does. */
static void stock_buffer(struct scenario *scenario) {
  add_rail(scenario, 1000, 10 * NS_PER_MS, ETHERNET, 2 * MIB)->receive_credits = 416;
  add_calls(add_job(scenario, 2), 2, COLLECTIVE_ALL_REDUCE, 64 * MIB);
  struct outcome outcome = run(scenario);
  expect_rate(scenario, 64.0 * MIB, outcome.calls[0][1], 85);
  expect_resent(scenario, &outcome, 1);
}

/* A link between sites, whose queue holds half a round trip. The hosts' own cables are faster, and
 * their socket buffers are those that most systems allow. */
static void add_far_rail(struct scenario *scenario, uint64_t mbit, uint64_t round_trip_ms) {
  struct rail *rail = add_rail(scenario, mbit, round_trip_ms * NS_PER_MS / 2, ETHERNET,
                               mbit * round_trip_ms * 125 / 2);
  rail->host_mbit = 10 * mbit;
  rail->receive_credits = 416;
}

static void add_lasting_fault(struct scenario *scenario, enum fault_kind kind, int permille,
                              uint64_t amount) {
  add_fault(scenario,
            (struct fault){kind, 0, NEVER_NS, .rail = ANY, .permille = permille, .amount = amount});
}

/* Makes four calls, of which the first is not timed. */
static struct outcome run_warm(struct scenario *scenario, int ranks, enum collective collective,
                               size_t bytes, double low) {
  add_calls(add_job(scenario, ranks), 4, collective, bytes);
  struct outcome outcome = run(scenario);
  double sent =
      (double)bytes * (collective == COLLECTIVE_ALL_REDUCE ? 2.0 * (ranks - 1) / ranks : 1);
  expect_rate(scenario, 3 * sent,
              (struct period){outcome.calls[0][0].end_ns, outcome.calls[0][3].end_ns}, low);
  return outcome;
}

/* More packets are in flight than a receiver remembers. */
static void ocean(struct scenario *scenario) {
  add_far_rail(scenario, 1000, 100);
  run_warm(scenario, 2, COLLECTIVE_ALL_REDUCE, 64 * MIB, 70);
}

static void far_jitter(struct scenario *scenario) {
  add_far_rail(scenario, 400, 30);
  add_lasting_fault(scenario, FAULT_JITTER, 30, 5 * NS_PER_MS);
  run_warm(scenario, 2, COLLECTIVE_ALL_REDUCE, 16 * MIB, 75);
}

static void far_loss(struct scenario *scenario) {
  add_far_rail(scenario, 200, 30);
  add_lasting_fault(scenario, FAULT_LOSS, 10, 1);
  run_warm(scenario, 2, COLLECTIVE_ALL_REDUCE, 16 * MIB, 75);
}

/* Every datagram is late by up to 4 ms, so that nearly all are overtaken. */
static void far_reorder(struct scenario *scenario) {
  add_far_rail(scenario, 200, 30);
  add_lasting_fault(scenario, FAULT_REORDERING, 1000, 4 * NS_PER_MS);
  struct outcome outcome = run_warm(scenario, 2, COLLECTIVE_ALL_REDUCE, 16 * MIB, 75);
  expect(scenario, "of the datagrams were sent again although they had arrived",
         100.0 *
             (double)saturating_sub(outcome.retransmissions,
                                    outcome.wire.queue_drops + outcome.wire.buffer_drops) /
             (double)outcome.wire.datagrams,
         0, 1);
}

/* A policer passes a fifth of the link's rate, and drops the rest without a queue. */
static void policed(struct scenario *scenario) {
  add_far_rail(scenario, 1000, 30);
  add_lasting_fault(scenario, FAULT_POLICING, 1000, 200);
  struct outcome outcome = run_warm(scenario, 2, COLLECTIVE_BROADCAST, 32 * MIB, 16);
  expect_resent(scenario, &outcome, 8);
}

static void four_sites(struct scenario *scenario) {
  add_far_rail(scenario, 200, 30);
  run_warm(scenario, 4, COLLECTIVE_ALL_REDUCE, 16 * MIB, 70);
}

/* The job starts when TCP has long had the link to itself, and has filled the queue. */
static void share_with_tcp(struct scenario *scenario, struct cubic_plan rival, size_t bytes,
                           double low, double tcp_low) {
  uint64_t mbit = scenario->plan.topology.rails[0].mbit;
  rival.host = 1;
  rival.end_ns = 30 * NS_PER_S;
  scenario->plan.rival = rival;
  struct job_plan *job = add_job(scenario, 2);
  add_calls(job, MOST_CALLS, COLLECTIVE_BROADCAST, bytes);
  job->start_ns = 2 * NS_PER_S;
  struct outcome outcome = run(scenario);
  struct period both = {job->start_ns, outcome.end_ns};
  expect(scenario, "of the rate for the job",
         percent_of_rate(MOST_CALLS * (double)bytes, both, mbit), low, 100);
  double alone_bytes = (double)mbit * (double)job->start_ns / 8000;
  expect(scenario, "or more for TCP",
         percent_of_rate((double)outcome.rival_bytes - alone_bytes, both, mbit), tcp_low, 100);
}

static void beside_cubic(struct scenario *scenario) {
  add_far_rail(scenario, 200, 30);
  share_with_tcp(scenario, (struct cubic_plan){0}, 16 * MIB, 35, 35);
}

/* TCP sends few and large batches, so an overflow seldom makes it slow down. */
static void beside_bursts(struct scenario *scenario) {
  add_far_rail(scenario, 200, 60);
  share_with_tcp(scenario, (struct cubic_plan){.batch_segments = 10}, 8 * MIB, 32, 35);
}

static void beside_four(struct scenario *scenario) {
  add_far_rail(scenario, 200, 20);
  share_with_tcp(scenario, (struct cubic_plan){.more_flows = 3, .batch_segments = 10}, 8 * MIB, 20,
                 45);
}

/* Ranks that send to rank 0 together, from a cold start. */
static struct outcome gather(struct scenario *scenario, int senders, size_t bytes, double low) {
  add_calls(add_job(scenario, senders + 1), 1, COLLECTIVE_GATHER, bytes);
  struct outcome outcome = run(scenario);
  expect_rate(scenario, (double)bytes * senders, outcome.calls[0][0], low);
  return outcome;
}

static void incast(struct scenario *scenario) {
  add_rail(scenario, 10000, 20 * NS_PER_US, ETHERNET, 256 * KIB);
  struct outcome outcome = gather(scenario, 31, 4 * MIB, 85);
  expect_resent(scenario, &outcome, 5);
}

static void ecn(struct scenario *scenario) {
  add_rail(scenario, 10000, 20 * NS_PER_US, ETHERNET, 512 * KIB)->mark_bytes = 64 * KIB;
  struct outcome outcome = gather(scenario, 7, 16 * MIB, 85);
  expect_resent(scenario, &outcome, 0.3);
}

/* The socket buffer that most systems allow, and a receiver that stops for a while. */
static void small_buffer(struct scenario *scenario) {
  add_rail(scenario, 10000, 20 * NS_PER_US, ETHERNET, 2 * MIB)->receive_credits = 416;
  add_fault(scenario, (struct fault){FAULT_PAUSE, 30 * NS_PER_MS, 33 * NS_PER_MS, .from = 0});
  struct outcome outcome = gather(scenario, 7, 16 * MIB, 85);
  expect_resent(scenario, &outcome, 0);
}

/* Returns the bytes of the job's calls within the period, assuming that each call has a steady
 * rate. */
static double bytes_within(const struct period *calls, struct period period, size_t bytes) {
  double total = 0;
  for (const struct period *call = calls; call < calls + MOST_CALLS; call++) {
    uint64_t start_ns = call == calls ? call->start_ns : call[-1].end_ns;
    uint64_t overlap_ns =
        saturating_sub(min_u64(call->end_ns, period.end_ns), max_u64(start_ns, period.start_ns));
    total += (double)bytes * (double)overlap_ns / (double)(call->end_ns - start_ns);
  }
  return total;
}

/* The second job starts when the first has long had the link to itself. */
static void share_a_link(struct scenario *scenario, enum collective collective,
                         const int *second_hosts, uint64_t queue_bytes, double low) {
  add_rail(scenario, 1000, 50 * NS_PER_US, ETHERNET, queue_bytes);
  add_calls(add_job(scenario, 2), MOST_CALLS, collective, 8 * MIB);
  struct job_plan *second = add_job(scenario, 2);
  add_calls(second, MOST_CALLS, collective, 8 * MIB);
  second->hosts = second_hosts;
  second->start_ns = 200 * NS_PER_MS;
  struct outcome outcome = run(scenario);
  struct period both = {second->start_ns, min_u64(outcome.calls[0][MOST_CALLS - 1].end_ns,
                                                  outcome.calls[1][MOST_CALLS - 1].end_ns)};
  for (int job = 0; job < 2; job++)
    expect(scenario, job ? "of the rate for the second job" : "of the rate for the first job",
           percent_of_rate(bytes_within(outcome.calls[job], both, 8 * MIB), both, 1000), low, 100);
}

/* The later job never sees the path without the first one's queue. */
static void shared_host(struct scenario *scenario) {
  share_a_link(scenario, COLLECTIVE_ALL_REDUCE, (const int[]){0, 1}, MIB, 35);
}

/* Senders that never wait for an answer, so that nothing but congestion control drains the queue.
 */
static void shared_stream(struct scenario *scenario) {
  share_a_link(scenario, COLLECTIVE_GATHER, (const int[]){0, 1}, MIB, 35);
}

static void shared_switch(struct scenario *scenario) {
  share_a_link(scenario, COLLECTIVE_ALL_REDUCE, (const int[]){0, 2}, 128 * KIB, 35);
}

static void random_loss(struct scenario *scenario) {
  add_rail(scenario, 1000, 50 * NS_PER_US, ETHERNET, 256 * KIB);
  add_fault(scenario,
            (struct fault){FAULT_LOSS, 0, NEVER_NS, .rail = ANY, .permille = 50, .amount = 1});
  gather(scenario, 1, 32 * MIB, 80);
}

/* Every send wakes a rank at each end, which takes time from what it computes meanwhile. */
static void slow_link(struct scenario *scenario) {
  add_rail(scenario, 400, 50 * NS_PER_US, ETHERNET, 256 * KIB);
  struct outcome outcome = gather(scenario, 1, 32 * MIB, 88);
  expect(scenario, "as many batches of data as datagrams",
         100.0 * (double)outcome.wire.bulk_batches / (double)outcome.wire.datagrams, 0, 4);
}

/* Jumbo frames stop passing in mid-transfer. The send buffer is so small that a resend leaves no
 * room for the probes that look for the new size. */
static void narrowing(struct scenario *scenario) {
  add_rail(scenario, 50, 10 * NS_PER_US, JUMBO, 256 * KIB)->send_buffer_bytes = 2 * KIB;
  add_fault(scenario, (struct fault){FAULT_NARROWING, 5 * NS_PER_MS, NEVER_NS, .rail = ANY,
                                     .permille = 1000, .amount = ETHERNET});
  add_calls(add_job(scenario, 2), MOST_CALLS, COLLECTIVE_ALL_REDUCE, 64 * KIB);
  struct outcome outcome = run(scenario);
  expect_rate(scenario, 64 * KIB, outcome.calls[0][MOST_CALLS - 1], 25);
}

static void without_feature(struct scenario *scenario, enum fault_kind kind) {
  add_rail(scenario, 1000, 50 * NS_PER_US, ETHERNET, 256 * KIB);
  add_lasting_fault(scenario, kind, 1000, 0);
  run_warm(scenario, 2, COLLECTIVE_ALL_REDUCE, 8 * MIB, 80);
}

static void drops_ecn(struct scenario *scenario) { without_feature(scenario, FAULT_NO_ECN); }
static void drops_batches(struct scenario *scenario) {
  without_feature(scenario, FAULT_NO_SEGMENTATION);
}

/* Each direction's acknowledgements queue behind the other's data. */
static void two_way(struct scenario *scenario) {
  add_rail(scenario, 1000, 10 * NS_PER_US, ETHERNET, 256 * KIB);
  add_calls(add_job(scenario, 2), 4, COLLECTIVE_ALL_REDUCE, 16 * MIB);
  struct outcome outcome = run(scenario);
  struct period warm = {outcome.calls[0][0].end_ns, outcome.calls[0][3].end_ns};
  expect_rate(scenario, 3 * 16.0 * MIB, warm, 85);
}

/* Rails of 1 and 3 Gb/s. The faster is dead from the third call to the fifth. */
static void rails(struct scenario *scenario) {
  add_rail(scenario, 1000, 50 * NS_PER_US, ETHERNET, 256 * KIB);
  add_rail(scenario, 3000, 50 * NS_PER_US, ETHERNET, 256 * KIB);
  add_calls(add_job(scenario, 2), MOST_CALLS, COLLECTIVE_ALL_REDUCE, 16 * MIB);
  struct period dead = {100 * NS_PER_MS, 540 * NS_PER_MS};
  add_fault(scenario, (struct fault){FAULT_DEAD_PATH, dead.start_ns, dead.end_ns, .rail = 1,
                                     .permille = 1000});
  struct outcome outcome = run(scenario);
  const struct period *calls = outcome.calls[0];
  expect(scenario, "of both rails", percent_of_rate(16.0 * MIB, calls[1], 4000), 75, 100);
  expect(scenario, "of the slower rail, in the call that loses the faster",
         percent_of_rate(16.0 * MIB, calls[2], 1000), 100, 400);
  expect(scenario, "of the one that survives", percent_of_rate(16.0 * MIB, calls[3], 1000), 75,
         100);
  expect(scenario, "of both again", percent_of_rate(16.0 * MIB, calls[MOST_CALLS - 1], 4000), 75,
         100);
}

static const struct {
  const char *name;
  void (*run)(struct scenario *scenario);
} SCENARIOS[] = {
    {"8-ranks", ranks_8},
    {"long-link", long_link},
    {"stock-buffer", stock_buffer},
    {"ocean", ocean},
    {"far-jitter", far_jitter},
    {"far-loss", far_loss},
    {"far-reorder", far_reorder},
    {"policed", policed},
    {"four-sites", four_sites},
    {"beside-cubic", beside_cubic},
    {"beside-bursts", beside_bursts},
    {"beside-four", beside_four},
    {"slow-link", slow_link},
    {"incast", incast},
    {"ecn", ecn},
    {"small-buffer", small_buffer},
    {"shared-host", shared_host},
    {"shared-stream", shared_stream},
    {"shared-switch", shared_switch},
    {"random-loss", random_loss},
    {"narrowing", narrowing},
    {"drops-ecn", drops_ecn},
    {"drops-batches", drops_batches},
    {"two-way", two_way},
    {"rails", rails},
    {"128-ranks", ranks_128},
};

const char *rates_name(size_t index) {
  return index < sizeof SCENARIOS / sizeof *SCENARIOS ? SCENARIOS[index].name : NULL;
}

void rates_run(size_t index, bool traced) {
  struct scenario scenario = {.name = SCENARIOS[index].name,
                              .plan = {.limits = PROTOCOL_DEFAULTS,
                                       .reaction_ns = 5 * NS_PER_US,
                                       .spin_ns = 2 * NS_PER_MS,
                                       .passes = 1000,
                                       .timeout_ns = NS_PER_S,
                                       .traced = traced}};
  SCENARIOS[index].run(&scenario);
}
