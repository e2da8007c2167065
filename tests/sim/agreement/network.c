/* The model of the control plane: packets in any order, and each process's view of who is gone. */
#include "mccl/sim/dice.h"
#include "tests/sim/agreement/world.h"

struct rank_set to_rank_set(unsigned set) {
  return (struct rank_set){{(uint8_t)set, (uint8_t)(set >> 8)}};
}

bool is_linked(const struct world *world, int a, int b) {
  return !has(world->cut_to[a], b) && !has(world->cut_to[b], a);
}

/* A relay needs connections, which work both ways. The host of a dead process still answers. */
bool can_talk(const struct world *world, int from, int to) {
  if (!has(world->cut_to[from], to)) return true;
  unsigned reached = 1U << from;
  for (int pass = 0; world->relays && pass < world->count; pass++)
    for (int a = 0; a < world->count; a++)
      for (int b = 0; b < world->count; b++)
        if (has(reached, a) && !world->processes[a].is_dead && is_linked(world, a, b))
          reached |= 1U << b;
  return has(reached, to);
}

struct instance *find_instance(struct world *world, int self, int comm,
                               const struct consensus_group *group) {
  struct process *process = &world->processes[self];
  for (int i = 0; i < process->instance_count; i++)
    if (process->instances[i].comm == comm &&
        consensus_is_for(process->instances[i].consensus, group))
      return &process->instances[i];
  HOLDS(process->instance_count < MAX_INSTANCES, "too many instances");
  struct instance *made = &process->instances[process->instance_count++];
  *made = (struct instance){
      .comm = comm, .group = *group, .consensus = consensus_new(group, self, world->count)};
  HOLDS(made->consensus, "no memory");
  return made;
}

unsigned gone_for(const struct world *world, int self, int comm) {
  return world->processes[self].known_dead | world->processes[self].lost[comm];
}

static struct packet *post(struct world *world, int from, int to, int comm) {
  struct packet *packet = allocate(1, sizeof *packet);
  packet->next = world->packets;
  packet->from = from;
  packet->to = to;
  packet->comm = comm;
  packet->due_ns = world->now_ns + draw_between(&world->random, NS_PER_US, world->delay_ns);
  return world->packets = packet;
}

static void watch_hosts(struct world *world, int self) {
  struct process *process = &world->processes[self];
  for (int other = 0; other < world->count; other++) {
    bool is_heard = can_talk(world, self, other) && can_talk(world, other, self);
    if (is_heard) process->heard_ns[other] = world->now_ns;
    /* News of a death can overtake the dead process's last messages, or lag behind. */
    if (is_heard && world->processes[other].is_dead && one_in(&world->random, 2))
      process->known_dead |= 1U << other;
    if (world->now_ns - process->heard_ns[other] >= process->host_timeout_ns)
      process->lost[process->comm] |= 1U << other;
  }
}

uint64_t serve_control(struct world *world, int self) {
  struct process *process = &world->processes[self];
  watch_hosts(world, self);
  uint64_t due_ns = NEVER_NS;
  for (int i = 0; i < process->instance_count; i++) {
    struct instance *instance = &process->instances[i];
    struct consensus *consensus = instance->consensus;
    struct rank_set lost = to_rank_set(process->lost[instance->comm]);
    struct rank_set gone = to_rank_set(gone_for(world, self, instance->comm));
    consensus_exclude(consensus, &lost);
    uint64_t instance_ns = consensus_advance(consensus, &gone, world->now_ns);
    if (instance_ns < due_ns) due_ns = instance_ns;
    struct pending_sends *pending = consensus_pending_sends(consensus);
    for (int to = 0; to < world->count; to++)
      if ((rank_set_has(&pending->required, to) || rank_set_has(&pending->if_connected, to)) &&
          !rank_set_has(&gone, to))
        post(world, self, to, instance->comm)->message =
            *consensus_current_message(consensus, world->now_ns);
    *pending = (struct pending_sends){0};
  }
  return due_ns;
}

static void receive(struct world *world, const struct packet *packet) {
  unsigned *lost = &world->processes[packet->to].lost[packet->comm];
  if (packet->says_lost)
    *lost |= 1U << packet->from;
  else if (has(*lost, packet->from))
    post(world, packet->to, packet->from, packet->comm)->says_lost = true;
  else
    consensus_receive(
        find_instance(world, packet->to, packet->comm, &packet->message.group)->consensus,
        packet->from, &packet->message, world->now_ns);
}

/* A packet waits for as long as its path is cut, as TCP and the relays resend it. */
int deliver_packet(struct world *world, uint64_t *next_ns) {
  for (struct packet **link = &world->packets, *packet; (packet = *link);) {
    const struct process *receiver = &world->processes[packet->to];
    bool is_held =
        world->now_ns < receiver->paused_until_ns || !can_talk(world, packet->from, packet->to);
    if (!receiver->is_dead && (is_held || packet->due_ns > world->now_ns)) {
      if (!is_held && packet->due_ns < *next_ns) *next_ns = packet->due_ns;
      link = &packet->next;
      continue;
    }
    *link = packet->next;
    int to = receiver->is_dead ? -1 : packet->to;
    if (to >= 0) receive(world, packet);
    free(packet);
    if (to >= 0) return to;
  }
  return -1;
}
