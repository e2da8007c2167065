#include "mccl/sim/job.h"

#include "mccl/base/container_of.h"
#include "mccl/sim/draw.h"
#include "mccl/sim/queues.h"
#include "transport/net/network_private.h"

#define LARGEST_CLOCK_OFFSET_NS (1000000 * NS_PER_S)

static void draw_bytes(uint8_t *bytes, size_t size, uint64_t seed) {
  for (size_t i = 0; i < size; i++) bytes[i] = draw_at(seed, i);
}

static bool needs_network(const struct sim_comm_plan *plan) {
  for (int r = 1; r < plan->ranks; r++)
    if (!plan->leaders || plan->leaders[r] != 0) return true;
  return false;
}

static void build_network(const struct sim_job *job, struct sim_rank *rank,
                          struct net_address *address) {
  const struct sim_job_plan *plan = &job->plan;
  struct wire *wire = job->team.wire;
  struct network_parts parts = {.port_count = wire->topology.rail_count,
                                .now_ns = sim_rank_clock_ns,
                                .clock_context = rank,
                                .limits = plan->limits};
  draw_bytes(parts.salt, sizeof parts.salt, draw_at(plan->salt_seed, rank->rank));
  struct port_owner owner = sim_rank_port_owner(rank);
  owner.observer = plan->observer;
  for (unsigned rail = 0; rail < parts.port_count; rail++)
    parts.ports[rail] = &sim_port_open(wire, rail, owner)->port;
  struct network_options options = {.rank = rank->rank,
                                    .ranks = job->team.count,
                                    .cipher = plan->comm.settings->cipher,
                                    .window_bytes = plan->comm.settings->window_bytes,
                                    .stripe = plan->stripe};
  struct error_text reason;
  rank->network = network_build(&options, &parts, address, &reason);
  REQUIRE(rank->network, "%s", reason.text);
}

static void connect_ranks(const struct sim_job *job) {
  const struct rank_team *team = &job->team;
  struct net_address *addresses = allocate(team->count, sizeof *addresses);
  for (int r = 0; r < team->count; r++) build_network(job, &team->ranks[r], &addresses[r]);
  struct secret secret;
  draw_bytes(secret.bytes, sizeof secret.bytes, job->plan.secret_seed);
  struct error_text reason;
  for (int r = 0; r < team->count; r++)
    REQUIRE(network_join(team->ranks[r].network, &secret, addresses, &reason), "%s", reason.text);
  free(addresses);
}

struct sim_job *sim_job_create(const struct sim_job_plan *plan, struct wire *wire) {
  struct sim_job *job = allocate(1, sizeof *job);
  int count = plan->comm.ranks;
  struct sim_rank *ranks = allocate(count, sizeof *ranks);
  job->plan = *plan;
  job->team =
      (struct rank_team){.plan = &job->plan.ranks, .wire = wire, .count = count, .ranks = ranks};
  job->queues = queues_create(
      &(struct queues_plan){count, wire->events, plan->memory_mbit, plan->memory_latency_ns});
  for (int r = 0; r < count; r++)
    ranks[r] = (struct sim_rank){.team = &job->team,
                                 .rank = r,
                                 .host = plan->hosts ? plan->hosts[r] : r,
                                 .clock_offset_ns =
                                     1 + draw_at(plan->salt_seed, r) % LARGEST_CLOCK_OFFSET_NS};
  if (needs_network(&plan->comm)) connect_ranks(job);
  for (struct sim_rank *rank = ranks; rank < ranks + count; rank++) {
    struct transport *local =
        queues_transport(job->queues, rank->rank, sim_rank_port_owner(rank).wake, rank);
    struct transport *network = rank->network ? network_transport(rank->network) : NULL;
    rank->comm = sim_comm_create(&job->plan.comm, rank->rank, local, network, &rank->scheduler);
    sim_rank_start(rank);
  }
  return job;
}

void sim_job_free(struct sim_job *job) {
  struct rank_team *team = &job->team;
  team->stopped = 1;
  for (struct sim_rank *rank = team->ranks; rank < team->ranks + team->count; rank++) {
    sim_rank_stop(rank);
    sim_comm_free(rank->comm);
    if (rank->network) transport_close(network_transport(rank->network));
  }
  queues_free(job->queues);
  free(team->ranks);
  free(job);
}

uint64_t sim_job_count_messages(const struct sim_rank *rank) {
  const struct sim_job *job = (const struct sim_job *)rank->team;
  uint64_t messages = queues_read_counters(job->queues, rank->rank).messages;
  if (!rank->network) return messages;
  uint64_t first = job->plan.limits.first_message;
  const struct stream_group *group =
      CONTAINER_OF(rank->comm->links.remote, struct stream_group, handle);
  const struct receive_stream *in;
  LIST_FOREACH(in, &group->receive_streams, in_group) {
    struct connection *connection = in->connection;
    const struct send_stream *out = stream_index_find(
        &connection->streams.sending, stream_id(connection->peer, in->id % CHANNEL_COUNT));
    messages += in->queue.released - first + (out ? out->queue.next - first : 0);
  }
  return messages;
}
