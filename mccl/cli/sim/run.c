#include "mccl/cli/sim/run.h"

#include <sys/param.h>

#include "mccl/cli/bench/sweep.h"
#include "mccl/cli/command.h"
#include "mccl/cli/sim/units.h"
#include "mccl/comm/join.h"
#include "mccl/sim/lengths.h"

enum {
  EVENTS_PER_CLOCK = 1024,
  /* Up to this many ranks, each runs whenever anything reaches it. */
  EXACT_RANKS = 16,
  /* In a larger job it runs at most this often while its cables would carry its buffer once. */
  RUNS_PER_BUFFER = 1024,
  /* Start-up waits for this many round trips beyond START_UP_NS. */
  START_UP_ROUND_TRIPS = 4,
};

#define START_UP_NS NS_PER_MS
#define FIRST_PROGRESS_NS (2 * NS_PER_S)
#define PROGRESS_EVERY_NS (5 * NS_PER_S)

struct member {
  struct sweep sweep; /* must be first */
  struct sim_rank *rank;
  struct measurement own;
  bool is_warm;
};

static struct run {
  const struct flags *flags;
  const struct sim_trace *trace;
  struct events events;
  struct wire wire;
  struct sim_job *job;
  struct member *members;
  bool has_failed;
  int64_t iterations, iterations_begun; /* of rank 0, in this measurement */
} run;

/* ---- On each rank ---- */

static size_t call_bytes(const struct sweep *sweep) {
  size_t blocks = sweep->call.operation->layout == LAYOUT_WHOLE ? 1 : sweep->call.ranks;
  return sweep->call.count * blocks * sweep->pattern.type->bytes;
}

static uint64_t choose_interval_ns(const struct flags *flags, size_t bytes) {
  if (flags->ranks <= EXACT_RANKS) return 0;
  int cables = MAX(flags_port_count(flags), 1); /* A single host may have none. */
  uint64_t carrying_ns = bytes * NS_PER_BYTE_AT_1_MBIT / (flags->mbit * cables);
  return 1 + MIN(carrying_ns / RUNS_PER_BUFFER, flags->round_trip_ns / 2);
}

static void be_late_if_slow(struct sim_rank *rank) {
  struct numbered_time slow = run.flags->slow_rank;
  if (rank->rank != slow.number) return;
  uint64_t start_ns = sim_rank_now_ns(rank);
  sim_rank_pause(rank, slow.ns);
  sim_trace_add(run.trace, &(struct sim_span){rank->rank, "wait", "late", start_ns,
                                              .end_ns = sim_rank_now_ns(rank)});
}

static mcclResult_t iterate(struct member *member, int iterations, const char *category) {
  const struct sweep *sweep = &member->sweep;
  struct sim_rank *rank = member->rank;
  uint64_t calls = sweep->options->calls_per_group;
  for (int i = 0; i < iterations; i++) {
    be_late_if_slow(rank);
    run.iterations_begun += rank->rank == 0;
    uint64_t start_ns = sim_rank_now_ns(rank), messages = sim_job_count_messages(rank);
    mcclResult_t result = measure_iteration(sweep->options, &sweep->call);
    if (result != mcclSuccess) return result;
    messages = sim_job_count_messages(rank) - messages;
    member->own.messages = MAX(member->own.messages, (messages + calls - 1) / calls);
    sim_trace_add(run.trace,
                  &(struct sim_span){rank->rank, category, sweep->call.operation->name, start_ns,
                                     sim_rank_now_ns(rank), calls * call_bytes(sweep), messages});
  }
  return mcclSuccess;
}

static struct measurement combine(enum average average) {
  struct measurement all = {0};
  double sum = 0, least = run.members[0].own.seconds, most = 0;
  for (int r = 0; r < run.flags->ranks; r++) {
    const struct measurement *own = &run.members[r].own;
    sum += own->seconds;
    least = MIN(least, own->seconds);
    most = MAX(most, own->seconds);
    all.wrong += own->wrong;
    all.messages = MAX(all.messages, own->messages);
  }
  const double seconds[] = {[AVERAGE_RANK_0] = run.members[0].own.seconds,
                            [AVERAGE_MEAN] = sum / run.flags->ranks,
                            [AVERAGE_MIN] = least,
                            [AVERAGE_MAX] = most};
  all.seconds = seconds[average];
  return all;
}

/* Where the benchmark uses a barrier or an all-reduce, the ranks meet without a message. */
static mcclResult_t measure(struct sweep *sweep, struct measurement *measurement) {
  struct member *member = (struct member *)sweep;
  struct sim_rank *rank = member->rank;
  const struct options *options = sweep->options;
  *measurement = member->own = (struct measurement){0};
  if (rank->rank == 0) run.iterations_begun = 0;
  rank->team->interval_ns = choose_interval_ns(run.flags, call_bytes(sweep));
  if (options->checks) pattern_fill(&sweep->pattern, call_input(&sweep->call), sweep->call.send);
  int warmups = member->is_warm ? 0 : options->warmups;
  member->is_warm = run.flags->warms_up_once;
  run.iterations = (int64_t)warmups + options->iterations;
  mcclResult_t result = iterate(member, warmups, "warm-up");
  if (result != mcclSuccess) return result;
  sim_rank_meet(rank);

  uint64_t start_ns = sim_rank_now_ns(rank);
  member->own.messages = 0;
  if ((result = iterate(member, options->iterations, "call")) != mcclSuccess) return result;
  member->own.seconds = (double)(sim_rank_now_ns(rank) - start_ns) * 1e-9 / options->iterations /
                        options->calls_per_group;
  sim_rank_meet(rank);

  result = measure_wrong(options, &sweep->call, &sweep->pattern, &member->own.wrong);
  if (result != mcclSuccess) return result;
  sim_rank_meet(rank);
  if (rank->rank == 0) *measurement = combine(options->average);
  sim_rank_meet(rank);
  return mcclSuccess;
}

/* As a real start-up does, this lets paths measure their round trip while the network is idle. */
static void probe_neighbours(struct sim_rank *rank) {
  struct links *links = &rank->comm->links;
  struct link_source source = links_source(links);
  int ranks = run.flags->ranks;
  for (int distance = -JOIN_CHECKED_EACH_WAY; distance <= JOIN_CHECKED_EACH_WAY; distance++) {
    int peer = (rank->rank + distance % ranks + ranks) % ranks;
    if (members_is_remote(links->members, peer))
      REQUIRE(source.open(source.context, peer, CHANNEL_COLLECTIVE), "%s", error_message());
  }
  sim_rank_pause(rank, START_UP_NS + START_UP_ROUND_TRIPS * run.flags->round_trip_ns);
}

static void run_sweep(struct sim_rank *rank) {
  struct member *member = &run.members[rank->rank];
  member->rank = rank;
  member->sweep.comm = rank->comm;
  probe_neighbours(rank);
  if (!sweep_run(&member->sweep)) run.has_failed = true;
}

/* ---- Around the ranks ---- */

static void make_members(const struct options *options, struct report *report) {
  size_t bytes = options->max_bytes + 1;
  char *shared = options->checks ? NULL : lengths_begin(2 * bytes);
  run.wire.omits_payloads = shared != NULL;
  run.members = allocate(run.flags->ranks, sizeof *run.members);
  for (int r = 0; r < run.flags->ranks; r++) {
    struct sweep *sweep = &run.members[r].sweep;
    sweep->options = options;
    sweep->input = shared ? shared : allocate(bytes, 1);
    sweep->output = shared ? shared + bytes : allocate(bytes, 1);
    sweep->measure = measure;
  }
  run.members[0].sweep.report = report;
}

static void show_progress(uint64_t spent_ns) {
  const struct sweep *sweep = &run.members[0].sweep;
  if (!sweep->pattern.type) return;
  fprintf(stderr,
          "mccl sim: after %" PRIu64 " s, at size %s %s, iteration %" PRId64 " of %" PRId64
          ": %.6f s of virtual time, %" PRIu64 " datagrams\n",
          spent_ns / NS_PER_S, units_format_size(call_bytes(sweep)).text,
          sweep->call.in_place ? "in place" : "out of place", run.iterations_begun, run.iterations,
          (double)run.events.now_ns / NS_PER_S, run.wire.counters.datagrams);
}

static bool report_stall(void) {
  const struct rank_team *team = &run.job->team;
  char cause[64] = "";
  for (int r = 0; r < team->count && !cause[0]; r++) {
    int awaited = sim_comm_awaited(team->ranks[r].comm);
    if (awaited >= 0) snprintf(cause, sizeof cause, ": rank %d waits for rank %d", r, awaited);
  }
  return command_error(
      "the simulated job has stood still since %.6f s, for longer than MCCL_TIMEOUT%s",
      (double)team->worked_ns / NS_PER_S, cause);
}

bool run_job(const struct flags *flags, struct setup *setup, struct report *report,
             const struct sim_trace *trace) {
  uint64_t start_ns = clock_now_ns(), progress_ns = start_ns + FIRST_PROGRESS_NS;
  run.flags = flags;
  run.trace = trace;
  wire_init(&run.wire, &setup->fabric, &run.events, &setup->faults);
  make_members(&flags->bench, report);
  setup->job.ranks.program = run_sweep;
  run.job = sim_job_create(&setup->job, &run.wire);
  const struct rank_team *team = &run.job->team;
  for (uint64_t fired = 0; team->finished < team->count && !run.has_failed; fired++) {
    if (!events_step(&run.events) ||
        run.events.now_ns > team->worked_ns + setup->settings.timeout_ns)
      return report_stall();
    if (fired % EVENTS_PER_CLOCK || clock_now_ns() < progress_ns) continue;
    show_progress(clock_now_ns() - start_ns);
    progress_ns = clock_now_ns() + PROGRESS_EVERY_NS;
  }
  return !run.has_failed;
}
