#include "tests/sim/cluster.h"

#include "tests/sim/chatter.h"
#include "tests/sim/cipher_watch.h"
#include "tests/sim/dice.h"
#include "tests/sim/monitor.h"
#include "transport/reliable/bytes.h"

/* A network that refuses to let an idle rank sleep this many times in a row would waste a core. */
enum { MOST_SLEEPLESS_WAKES = 1000 };

#define LARGEST_CLOCK_OFFSET_NS (1000000 * NS_PER_S)

struct rank {
  struct job *job;
  int rank, host;
  uint64_t clock_offset_ns;
  struct network *network;
  struct link_group *group;
  struct sim_port *ports[MOST_RAILS];
  struct worker *worker;
  struct chatter chatter;
  struct side_groups side;
  uint64_t wake_ns, moved_ns;
  unsigned sleepless_wakes;
};

struct job {
  struct cluster *cluster;
  const struct job_plan *plan;
  struct period *periods;
  struct rank *ranks;
  struct network **networks;
  struct monitor monitor;
};

struct cluster {
  const struct cluster_plan *plan;
  struct events events;
  struct wire wire;
  struct job jobs[MOST_JOBS];
  struct outcome outcome;
};

static void run_rank(void *subject);

static void wake_at(struct rank *rank, uint64_t due_ns) {
  struct cluster *cluster = rank->job->cluster;
  due_ns = max_u64(due_ns, cluster->events.now_ns + cluster->plan->reaction_ns);
  if (due_ns >= rank->wake_ns) return;
  rank->wake_ns = due_ns;
  events_add(&cluster->events, due_ns, run_rank, rank);
}

static void wake_soon(void *rank) { wake_at(rank, 0); }

static uint64_t own_clock_ns(void *context) {
  const struct rank *rank = context;
  return rank->job->cluster->events.now_ns + rank->clock_offset_ns;
}

static void wake_by_own_clock(struct rank *rank, uint64_t deadline_ns) {
  if (deadline_ns != NEVER_NS) wake_at(rank, saturating_sub(deadline_ns, rank->clock_offset_ns));
}

static bool work(struct rank *rank, uint64_t now_ns) {
  struct worker *worker = rank->worker;
  int call = worker_finished_calls(worker);
  bool moved = worker_step(worker);
  if (moved) {
    struct period *period = &rank->job->periods[call];
    *period = (struct period){period->start_ns ? period->start_ns : now_ns, now_ns};
  }
  moved |= chatter_send(&rank->chatter);
  if (worker_is_done(worker) || !rank->job->plan->reads_late)
    moved |= chatter_receive(&rank->chatter);
  moved |= side_groups_step(&rank->side);
  if (moved) rank->job->cluster->outcome.end_ns = now_ns;
  return moved;
}

static bool pass(struct rank *rank, uint64_t now_ns) {
  bool moved = work(rank, now_ns);
  if (moved) rank->group->ops->flush(rank->group);
  moved |= net_poll(rank->network);
  monitor_on_polled(&rank->job->monitor);
  if (moved) {
    rank->moved_ns = now_ns;
    rank->sleepless_wakes = 0;
  }
  return moved;
}

/* Skips the passes that would find nothing. */
static void spin(struct rank *rank, uint64_t until_ns) {
  const struct network *network = rank->network;
  bool pending = network->queue_can_move;
  for (unsigned i = 0; i < network->endpoint.port_count; i++)
    pending |= !STAILQ_EMPTY(&rank->ports[i]->unread);
  wake_by_own_clock(rank, pending ? 0 : timer_heap_deadline(&network->timers));
  wake_at(rank, until_ns);
}

static void fall_asleep(struct rank *rank) {
  struct pollfd fds[TRANSPORT_MAX_DESCRIPTORS];
  uint64_t deadline_ns;
  net_prepare_sleep(rank->network, fds, &deadline_ns);
  rank->sleepless_wakes = deadline_ns > own_clock_ns(rank) ? 0 : rank->sleepless_wakes + 1;
  REQUIRE(rank->sleepless_wakes < MOST_SLEEPLESS_WAKES, "rank %d is idle and cannot sleep",
          rank->rank);
  wake_by_own_clock(rank, deadline_ns);
}

static void run_rank(void *subject) {
  struct rank *rank = subject;
  struct cluster *cluster = rank->job->cluster;
  uint64_t now_ns = cluster->events.now_ns;
  if (now_ns != rank->wake_ns) return; /* it has been woken since */
  rank->wake_ns = NEVER_NS;
  uint64_t resume_ns = faults_resume_ns(cluster->wire.faults, rank->host, now_ns);
  if (resume_ns > now_ns) {
    wake_at(rank, resume_ns);
    return;
  }
  bool moved = true;
  for (unsigned i = 0; moved && i < cluster->plan->passes; i++) moved = pass(rank, now_ns);
  uint64_t awake_until_ns = rank->moved_ns + cluster->plan->spin_ns;
  if (moved)
    wake_soon(rank);
  else if (now_ns < awake_until_ns)
    spin(rank, awake_until_ns);
  else
    fall_asleep(rank);
}

static struct link *open_link(void *context, int peer, enum link_channel channel) {
  struct link *link = net_open_link(((struct rank *)context)->group, peer, peer, channel);
  REQUIRE(link, "there is no link to rank %d", peer);
  return link;
}

static void draw_bytes(uint8_t *bytes, size_t size, uint64_t seed) {
  for (size_t i = 0; i < size; i++) bytes[i] = draw_at(seed, i);
}

static void build_network(struct rank *rank, struct net_address *net_address) {
  struct job *job = rank->job;
  const struct cluster_plan *plan = job->cluster->plan;
  struct network_parts parts = {.port_count = plan->topology.rail_count,
                                .now_ns = own_clock_ns,
                                .clock_context = rank,
                                .limits = plan->limits};
  draw_bytes(parts.salt, sizeof parts.salt, draw_at(job->plan->salt_seed, rank->rank));
  struct port_owner owner = {rank->rank, rank->host, &job->monitor, wake_soon, rank};
  for (unsigned rail = 0; rail < parts.port_count; rail++) {
    rank->ports[rail] = sim_port_open(&job->cluster->wire, rail, owner);
    parts.ports[rail] = &rank->ports[rail]->port;
  }
  struct network_options options = {.rank = rank->rank,
                                    .ranks = job->plan->program.ranks,
                                    .cipher = plan->cipher,
                                    .stripe = job->plan->stripe};
  struct error_text reason;
  rank->network = job->networks[rank->rank] = network_build(&options, &parts, net_address, &reason);
  REQUIRE(rank->network, "%s", reason.text);
  struct link_group_options group = {.id = rank->rank};
  memcpy(group.capacity, worker_capacity(rank->worker), sizeof group.capacity);
  struct transport *transport = network_transport(rank->network);
  rank->group = transport->ops->open_group(transport, &group, &reason);
  REQUIRE(rank->group, "%s", reason.text);
}

static void start_rank(struct rank *rank, const struct net_address *net_addresses) {
  const struct job *job = rank->job;
  struct secret secret;
  draw_bytes(secret.bytes, sizeof secret.bytes, job->plan->secret_seed);
  struct error_text reason;
  REQUIRE(network_join(rank->network, &secret, net_addresses, &reason), "%s", reason.text);
  int ranks = job->plan->program.ranks;
  struct chatter *chatter = &rank->chatter;
  *chatter = (struct chatter){
      .messages = job->plan->messages,
      .most_bytes = worker_capacity(rank->worker)[CHANNEL_POINT_TO_POINT].message_bytes,
      .rank = rank->rank,
      .previous = (rank->rank + ranks - 1) % ranks};
  if (chatter->messages) {
    chatter->to_next = open_link(rank, (rank->rank + 1) % ranks, CHANNEL_POINT_TO_POINT);
    chatter->from_previous = open_link(rank, chatter->previous, CHANNEL_POINT_TO_POINT);
  }
  rank->side =
      side_groups_open(job->plan->side, network_transport(rank->network), rank->rank, ranks);
  wake_at(rank, job->plan->start_ns);
}

static void start_job(struct job *job) {
  const struct job_plan *plan = job->plan;
  int count = plan->program.ranks;
  job->ranks = allocate(count, sizeof *job->ranks);
  job->networks = allocate(count, sizeof(struct network *));
  struct net_address *net_addresses = allocate(count, sizeof *net_addresses);
  for (int r = 0; r < count; r++) {
    struct rank *rank = &job->ranks[r];
    *rank = (struct rank){
        .job = job,
        .rank = r,
        .host = plan->hosts ? plan->hosts[r] : r,
        .clock_offset_ns = 1 + draw_at(plan->salt_seed, r) % LARGEST_CLOCK_OFFSET_NS,
        .worker = worker_create(&plan->program, r,
                                (struct link_source){.open = open_link, .context = rank}),
        .wake_ns = NEVER_NS};
    build_network(rank, &net_addresses[r]);
  }
  job->monitor = (struct monitor){
      .ranks = count, .networks = job->networks, .orderly = job->cluster->plan->orderly};
  monitor_start(&job->monitor);
  for (int r = 0; r < count; r++) start_rank(&job->ranks[r], net_addresses);
  free(net_addresses);
}

/* Returns whether it printed anything. */
static bool print_unfinished(const struct job *job) {
  bool any = false;
  for (int r = 0; r < job->plan->program.ranks; r++) {
    const struct rank *rank = &job->ranks[r];
    bool settled = net_is_settled(rank->network), chatted = chatter_is_done(&rank->chatter);
    worker_print_wait(rank->worker);
    if (!chatted)
      printf("rank %d has sent %" PRIu64 " messages and received %" PRIu64 "\n", r,
             rank->chatter.sent, rank->chatter.received);
    if (!settled) printf("rank %d has data or acknowledgements outstanding\n", r);
    int side_group = side_groups_unfinished(&rank->side);
    if (side_group >= 0) printf("rank %d has not finished side group %d\n", r, side_group);
    any |= side_group >= 0 || !worker_is_done(rank->worker) || !chatted || !settled;
  }
  return any;
}

static void end_job(struct job *job, struct outcome *outcome) {
  for (int r = 0; r < job->plan->program.ranks; r++) {
    struct rank *rank = &job->ranks[r];
    struct network_counters counters = network_read_counters(rank->network);
    outcome->retransmissions += counters.retransmissions;
    outcome->rejected += counters.rejected;
    outcome->resets_in_flight += rank->side.resets_in_flight;
    side_groups_close(&rank->side);
    worker_free(rank->worker);
    net_close(rank->network);
  }
  monitor_free(&job->monitor);
  free(job->networks);
  free(job->ranks);
}

static void run_until_silent(struct cluster *cluster) {
  const struct events *events = &cluster->events;
  bool silent = false;
  uint64_t healed_ns = faults_healed_ns(cluster->wire.faults);
  while (!silent &&
         events->now_ns <= max_u64(healed_ns, cluster->outcome.end_ns) + cluster->plan->timeout_ns)
    silent = !events_step(&cluster->events);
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
    cluster.jobs[i] = (struct job){
        .cluster = &cluster, .plan = &plan->jobs[i], .periods = cluster.outcome.calls[i]};
    start_job(&cluster.jobs[i]);
  }
  run_until_silent(&cluster);
  REQUIRE(cipher_watch_seals() - earlier_seals == cluster.wire.counters.datagrams,
          "not every datagram was sealed once");

  cluster.outcome.wire = cluster.wire.counters;
  for (int i = 0; i < plan->job_count; i++) end_job(&cluster.jobs[i], &cluster.outcome);
  wire_free(&cluster.wire);
  events_free(&cluster.events);
  return cluster.outcome;
}
