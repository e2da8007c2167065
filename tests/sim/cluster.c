#include "tests/sim/cluster.h"

#include "mccl/sim/job.h"
#include "tests/sim/chatter.h"
#include "tests/sim/cipher_watch.h"
#include "tests/sim/monitor.h"
#include "transport/reliable/bytes.h"

/* What a rank does besides its calls. */
struct extras {
  struct chatter chatter;
  struct side_groups side;
  bool has_finished_calls;
};

struct job {
  const struct job_plan *plan;
  struct period *periods;
  struct settings settings;
  struct sim_job *sim;
  struct extras *extras;     /* by rank */
  struct network **networks; /* by rank */
  struct monitor monitor;
};

struct cluster {
  const struct cluster_plan *plan;
  struct events events;
  struct wire wire;
  struct job jobs[MOST_JOBS];
  struct cubic rivals[MOST_RIVALS];
  struct outcome outcome;
};

static void make_calls(struct sim_rank *rank) {
  const struct job *job = rank->team->plan->argument;
  for (int i = 0; i < job->plan->program.call_count; i++) {
    struct period *period = &job->periods[i];
    if (!period->start_ns) period->start_ns = sim_rank_now_ns(rank);
    worker_call(&job->plan->program, i, rank->comm);
    period->end_ns = sim_rank_now_ns(rank);
  }
  job->extras[rank->rank].has_finished_calls = true;
}

static bool step_extras(struct sim_rank *rank) {
  struct job *job = rank->team->plan->argument;
  struct extras *extras = &job->extras[rank->rank];
  monitor_on_polled(&job->monitor);
  bool moved = chatter_send(&extras->chatter);
  if (extras->has_finished_calls || !job->plan->reads_late)
    moved |= chatter_receive(&extras->chatter);
  struct link_group *group = rank->comm->links.remote;
  if (moved) group->ops->flush(group);
  return side_groups_step(&extras->side) || moved;
}

static struct link *open_chatter_link(const struct sim_rank *rank, int peer) {
  struct link *link = net_open_link(rank->comm->links.remote, peer, peer, CHANNEL_POINT_TO_POINT);
  REQUIRE(link, "there is no link to rank %d", peer);
  return link;
}

static struct extras open_extras(const struct job_plan *plan, const struct sim_rank *rank) {
  int ranks = plan->program.ranks;
  struct chatter chatter = {
      .messages = plan->messages,
      .most_bytes = rank->comm->members.tuning.capacity[CHANNEL_POINT_TO_POINT].message_bytes,
      .rank = rank->rank,
      .previous = (rank->rank + ranks - 1) % ranks};
  if (chatter.messages) {
    chatter.to_next = open_chatter_link(rank, (rank->rank + 1) % ranks);
    chatter.from_previous = open_chatter_link(rank, chatter.previous);
  }
  return (struct extras){
      chatter, .side = side_groups_open(plan->side, rank->comm->links.network, rank->rank, ranks)};
}

static void start_job(struct cluster *cluster, struct job *job) {
  const struct job_plan *plan = job->plan;
  int count = plan->program.ranks;
  job->settings.cipher = cluster->plan->cipher;
  struct sim_job_plan sim = {.comm = program_plan_comm(&plan->program, &job->settings),
                             .ranks = {.program = make_calls,
                                       .on_pass = step_extras,
                                       .argument = job,
                                       .start_ns = plan->start_ns,
                                       .reaction_ns = cluster->plan->reaction_ns,
                                       .spin_ns = cluster->plan->spin_ns,
                                       .passes = cluster->plan->passes},
                             .hosts = plan->hosts,
                             .limits = cluster->plan->limits,
                             .secret_seed = plan->secret_seed,
                             .salt_seed = plan->salt_seed,
                             .stripe = plan->stripe,
                             .observer = &job->monitor.observer};
  job->sim = sim_job_create(&sim, &cluster->wire);
  job->extras = allocate(count, sizeof *job->extras);
  job->networks = allocate(count, sizeof(struct network *));
  job->monitor = (struct monitor){
      .ranks = count, .networks = job->networks, .orderly = cluster->plan->orderly};
  monitor_start(&job->monitor);
  for (int r = 0; r < count; r++) {
    job->networks[r] = job->sim->team.ranks[r].network;
    job->extras[r] = open_extras(plan, &job->sim->team.ranks[r]);
  }
}

/* Returns whether it printed anything. */
static bool print_unfinished(const struct job *job) {
  bool any = false;
  for (int r = 0; r < job->plan->program.ranks; r++) {
    const struct extras *extras = &job->extras[r];
    bool settled = net_is_settled(job->networks[r]), chatted = chatter_is_done(&extras->chatter);
    worker_print_wait(&job->plan->program, job->sim->team.ranks[r].comm);
    if (!chatted)
      printf("rank %d has sent %" PRIu64 " messages and received %" PRIu64 "\n", r,
             extras->chatter.sent, extras->chatter.received);
    if (!settled) printf("rank %d has data or acknowledgements outstanding\n", r);
    int side_group = side_groups_unfinished(&extras->side);
    if (side_group >= 0) printf("rank %d has not finished side group %d\n", r, side_group);
    any |= side_group >= 0 || !extras->has_finished_calls || !chatted || !settled;
  }
  return any;
}

static void end_job(struct job *job, struct outcome *outcome) {
  for (int r = 0; r < job->plan->program.ranks; r++) {
    struct network_counters counters = network_read_counters(job->networks[r]);
    outcome->retransmissions += counters.retransmissions;
    outcome->rejected += counters.rejected;
    outcome->resets_in_flight += job->extras[r].side.resets_in_flight;
    side_groups_close(&job->extras[r].side);
  }
  sim_job_free(job->sim);
  monitor_free(&job->monitor);
  free(job->networks);
  free(job->extras);
}

static void note_work(struct cluster *cluster) {
  for (int i = 0; i < cluster->plan->job_count; i++) {
    uint64_t worked_ns = cluster->jobs[i].sim->team.worked_ns;
    if (worked_ns <= cluster->outcome.end_ns) continue;
    cluster->outcome.end_ns = worked_ns;
    cluster->outcome.rival_bytes = 0;
    for (unsigned flow = 0; flow <= cluster->plan->rival.more_flows; flow++)
      cluster->outcome.rival_bytes += cluster->rivals[flow].delivered_bytes;
  }
}

static void run_until_silent(struct cluster *cluster) {
  const struct events *events = &cluster->events;
  bool silent = false;
  uint64_t healed_ns = max_u64(faults_healed_ns(cluster->wire.faults), cluster->plan->rival.end_ns);
  while (!silent && events->now_ns <=
                        max_u64(healed_ns, cluster->outcome.end_ns) + cluster->plan->timeout_ns) {
    silent = !events_step(&cluster->events);
    note_work(cluster);
  }
  bool unfinished = false;
  for (int i = 0; i < cluster->plan->job_count; i++)
    unfinished |= print_unfinished(&cluster->jobs[i]);
  double now_ms = (double)events->now_ns / NS_PER_MS;
  REQUIRE(!unfinished, "work does not finish: %s at %.3f ms",
          silent ? "all ranks sleep for good" : "it has long stood still", now_ms);
  REQUIRE(silent, "the wire is not silent at %.3f ms, long after the work", now_ms);
}

struct outcome cluster_run(const struct cluster_plan *plan, struct faults *faults) {
  struct cluster cluster = {.plan = plan};
  wire_init(&cluster.wire, &plan->topology, &cluster.events, faults);
  cluster.wire.traced = plan->traced;
  uint64_t earlier_seals = cipher_watch_seals();
  for (int i = 0; i < plan->job_count; i++) {
    cluster.jobs[i] = (struct job){.plan = &plan->jobs[i], .periods = cluster.outcome.calls[i]};
    start_job(&cluster, &cluster.jobs[i]);
  }
  for (unsigned flow = 0; flow <= plan->rival.more_flows; flow++)
    cubic_start(&cluster.rivals[flow], &cluster.wire, plan->rival, flow + 1);
  run_until_silent(&cluster);
  REQUIRE(cipher_watch_seals() - earlier_seals == cluster.wire.counters.datagrams,
          "not every datagram was sealed once");

  cluster.outcome.wire = cluster.wire.counters;
  for (int i = 0; i < plan->job_count; i++) end_job(&cluster.jobs[i], &cluster.outcome);
  wire_free(&cluster.wire);
  events_free(&cluster.events);
  return cluster.outcome;
}
