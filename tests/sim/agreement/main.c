/* agreement_simulator FIRST_SEED SEEDS: recoveries under partitions, one-way cuts, pauses and
 * deaths. Faults strike as packets arrive, so most fall in the middle of a vote. */
#include "mccl/sim/dice.h"
#include "tests/sim/agreement/world.h"

static const uint64_t turn_ns = 400 * NS_PER_MS;
static const uint64_t longest_run_ns = 3600 * NS_PER_S;

enum { MAX_FAULTS = 8, MIN_SEEDS_FOR_TOTALS = 100 };

static int draw_process(struct world *world) { return draw_below(&world->random, world->count); }

static void cut(struct world *world, unsigned senders, unsigned receivers, bool both_ways) {
  for (int process = 0; process < world->count; process++) {
    if (has(senders, process)) world->cut_to[process] |= receivers & ~senders;
    if (both_ways && has(receivers & ~senders, process)) world->cut_to[process] |= senders;
  }
}

static void change_sides(struct world *world, unsigned processes) {
  world->side ^= processes;
  world->fault_ns = world->now_ns;
  memset(world->cut_to, 0, sizeof world->cut_to);
  cut(world, world->side, ~world->side, true);
}

static void strike(struct world *world) {
  if (world->changes_sides) {
    change_sides(world, 1U << draw_process(world));
    return;
  }
  enum { DEATH, PAUSE, PAIR, SIDES, OTHER_SIDES, YET_OTHER_SIDES, HEAL, KINDS };
  int kind = world->expects_one_view ? DEATH : (int)draw_below(&world->random, KINDS);
  int first = draw_process(world), second = draw_process(world);
  unsigned side = (unsigned)draw_below(&world->random, 1 << world->count);
  bool both_ways = !one_in(&world->random, 3);
  uint64_t pause_ns = draw_between(&world->random, NS_PER_MS, 2 * TIMEOUT_NS);
  world->fault_ns = MAX(world->fault_ns, world->now_ns + (kind == PAUSE ? pause_ns : 0));
  if (kind > SIDES) memset(world->cut_to, 0, sizeof world->cut_to);
  if (kind == DEATH) world->processes[first].is_dead = true;
  if (kind == PAUSE) world->processes[first].paused_until_ns = world->now_ns + pause_ns;
  if (kind == PAIR) cut(world, 1U << first, 1U << second, both_ways);
  if (kind >= SIDES && kind < HEAL) cut(world, side, ~side, both_ways);
}

static bool is_running(const struct world *world, int self) {
  return !world->processes[self].is_dead && world->now_ns >= world->processes[self].paused_until_ns;
}

static uint64_t take_turn(struct world *world, int self) {
  uint64_t due_ns;
  do due_ns = serve_control(world, self);
  while (run_program(world, self));
  return due_ns;
}

static void make_world(struct world *world, uint64_t seed, bool asks_majority) {
  world->seed = world->random = seed;
  world->now_ns = NS_PER_S;
  world->count = 2 + (int)draw_below(&world->random, MAX_PROCESSES - 1);
  world->asks_majority = asks_majority;
  world->expects_one_view = seed % 4 == 0;
  world->changes_sides = seed % 4 == 1;
  if (world->changes_sides)
    change_sides(world, (unsigned)draw_below(&world->random, 1 << world->count));
  world->relays = one_in(&world->random, 2);
  world->delay_ns = draw_between(&world->random, 10 * NS_PER_US, 100 * NS_PER_MS);
  world->comms[world->comm_count++] =
      (struct comm){.parent = -1, .members = (1U << world->count) - 1};
  uint64_t host_timeout_ns = draw_between(&world->random, 2 * NS_PER_S, 4 * TIMEOUT_NS);
  for (int self = 0; self < world->count; self++) {
    struct process *process = &world->processes[self];
    process->picks_own_list = world->changes_sides;
    process->host_timeout_ns = host_timeout_ns + draw_below(&world->random, NS_PER_S);
    for (int other = 0; other < world->count; other++) process->heard_ns[other] = world->now_ns;
  }
}

/* A process that changes sides does the most harm in a shrink's last vote. */
static bool is_time_to_strike(struct world *world, int receiver) {
  if (world->changes_sides)
    return world->processes[receiver].step == VOTING_JOINED &&
           one_in(&world->random, 2 * world->count);
  return one_in(&world->random, 8 * world->count);
}

static void run(struct world *world) {
  int faults = 1 + (int)draw_below(&world->random, world->expects_one_view ? 3 : MAX_FAULTS);
  for (bool is_over = false; !is_over;) {
    uint64_t next_ns = world->now_ns + turn_ns;
    is_over = true;
    for (int self = 0; self < world->count; self++) {
      const struct process *process = &world->processes[self];
      uint64_t due_ns = is_running(world, self) ? take_turn(world, self) : NEVER_NS;
      next_ns = MIN(next_ns, due_ns);
      is_over &= process->is_dead || process->step == FINISHED;
    }
    for (int to; (to = deliver_packet(world, &next_ns)) >= 0;) {
      if (faults > 0 && is_time_to_strike(world, to)) {
        strike(world);
        faults--;
      }
      uint64_t due_ns = is_running(world, to) ? take_turn(world, to) : NEVER_NS;
      next_ns = MIN(next_ns, due_ns);
    }
    world->now_ns = MAX(next_ns, world->now_ns + 1);
    HOLDS(world->now_ns < longest_run_ns, "the run does not end");
  }
}

static bool descends_from(const struct world *world, int comm, int ancestor) {
  while (comm > ancestor) comm = world->comms[comm].parent;
  return comm == ancestor;
}

/* A communicator survives if all its members hold it, since only then can it finish a call. */
static bool has_rival_survivors(const struct world *world) {
  for (int comm = 1, latest = 0; comm < world->comm_count; comm++) {
    if (world->comms[comm].holders != world->comms[comm].members) continue;
    if (!descends_from(world, comm, latest)) return true;
    latest = comm;
  }
  return false;
}

/* With only deaths, the living stay together, and go on unless too many die at once. */
static void check_progress(const struct world *world) {
  int comm = -1, living = 0;
  for (int self = 0; self < world->count; self++) {
    const struct process *process = &world->processes[self];
    if (process->is_dead) continue;
    HOLDS(living++ == 0 || process->comm == comm, "the living hold different communicators");
    comm = process->comm;
  }
  HOLDS(living <= world->count / 2 || comm > 0, "a majority lives, and has not gone on");
}

static void free_world(struct world *world) {
  for (int self = 0; self < world->count; self++)
    for (int i = 0; i < world->processes[self].instance_count; i++)
      consensus_free(world->processes[self].instances[i].consensus);
  for (struct packet *packet = world->packets, *next; packet; packet = next) {
    next = packet->next;
    free(packet);
  }
  free(world);
}

/* Returns whether two rival communicators survived. */
static bool simulate(uint64_t seed, bool asks_majority, unsigned *shrinks) {
  struct world *world = allocate(1, sizeof *world);
  make_world(world, seed, asks_majority);
  run(world);
  if (world->expects_one_view) check_progress(world);
  bool has_rivals = has_rival_survivors(world);
  for (int comm = 1; comm < world->comm_count; comm++)
    *shrinks += world->comms[comm].holders == world->comms[comm].members;
  free_world(world);
  return has_rivals;
}

int main(int argc, char **argv) {
  REQUIRE(argc == 3, "usage: agreement_simulator FIRST_SEED SEEDS");
  uint64_t first = strtoull(argv[1], NULL, 10), seeds = strtoull(argv[2], NULL, 10);
  unsigned shrinks = 0, unguarded_shrinks = 0, unguarded_splits = 0;
  for (uint64_t seed = first; seed < first + seeds; seed++) {
    REQUIRE(!simulate(seed, true, &shrinks), "two majorities survive in seed %" PRIu64, seed);
    unguarded_splits += simulate(seed, false, &unguarded_shrinks);
  }
  printf("%u shrinks with a majority, and no split; without the rule, %u seeds split\n", shrinks,
         unguarded_splits);
  REQUIRE(seeds < MIN_SEEDS_FOR_TOTALS || unguarded_splits > 0, "the faults split nothing");
  return 0;
}
