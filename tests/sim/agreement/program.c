/* What each process does: it agrees and shrinks, in the steps of mccl/api/recovery.c. After a
 * failure it shrinks the same parent again, with whoever it can reach by then. */
#include "mccl/sim/dice.h"
#include "tests/sim/agreement/world.h"

enum { MAX_TRIES = 6 };
enum { READY, JOINED, FAILED };

static unsigned to_bits(const struct rank_set *set) {
  return set->bits[0] | (unsigned)set->bits[1] << 8;
}

static void enter(struct world *world, int self, int step) {
  world->processes[self].step = step;
  world->processes[self].step_ns = world->now_ns;
}

static void call(struct world *world, int self, int step, struct vote vote) {
  struct process *process = &world->processes[self];
  enter(world, self, step);
  consensus_call(process->waits_in->consensus, &vote, world->now_ns + TIMEOUT_NS);
}

static void rest(struct world *world, int self) {
  struct process *process = &world->processes[self];
  enter(world, self, ++process->tries < MAX_TRIES ? IDLE : FINISHED);
  process->wake_ns = world->now_ns + draw_between(&world->random, NS_PER_US, NS_PER_S);
}

/* Writes the survivors as ranks of the process's communicator, and returns its size. */
static int as_ranks(const struct world *world, int self, struct rank_set *set) {
  const struct process *process = &world->processes[self];
  unsigned members = world->comms[process->comm].members, ranks = 0;
  int count = 0;
  for (int other = 0; other < world->count; other++)
    if (has(members, other)) ranks |= (unsigned)has(process->survivors, other) << count++;
  *set = to_rank_set(ranks);
  return count;
}

static bool has_majority(const struct world *world, int self) {
  struct rank_set ranks;
  int count = as_ranks(world, self, &ranks);
  return !world->asks_majority || majority_holds(&world->processes[self].majority, &ranks, count);
}

static void attempt(struct world *world, int self) {
  struct process *process = &world->processes[self];
  if (!has_majority(world, self)) {
    /* A minority keeps trying for a while, in case others come over. */
    if (world->changes_sides && world->now_ns < world->fault_ns + 2 * TIMEOUT_NS) process->tries--;
    rest(world, self);
    return;
  }
  struct vote vote = {.vote = READY};
  if (__builtin_ctz(process->survivors) == self) {
    HOLDS(world->comm_count < MAX_COMMS, "too many communicators");
    world->comms[world->comm_count] =
        (struct comm){.parent = process->comm, .members = process->survivors};
    memcpy(&vote.note, &world->comm_count, sizeof world->comm_count);
    world->comm_count++;
  }
  call(world, self, VOTING_READY, vote);
}

static void shrink(struct world *world, int self, unsigned members) {
  struct process *process = &world->processes[self];
  struct consensus_group group = {PURPOSE_SHRINK, to_rank_set(members)};
  process->survivors = members;
  process->waits_in = find_instance(world, self, process->comm, &group);
  attempt(world, self);
}

static void recover(struct world *world, int self) {
  struct process *process = &world->processes[self];
  unsigned members = world->comms[process->comm].members;
  if (process->picks_own_list && !world->expects_one_view) {
    for (int other = 0; other < world->count; other++)
      if (!is_linked(world, self, other) || world->processes[other].is_dead)
        members &= ~(1U << other);
    shrink(world, self, members);
    return;
  }
  struct consensus_group group = {PURPOSE_FAILED_RANKS, to_rank_set(members)};
  process->picks_own_list = true;
  process->survivors = members;
  process->waits_in = find_instance(world, self, process->comm, &group);
  call(world, self, AGREEING, (struct vote){0});
}

static bool join(struct world *world, int self) {
  struct process *process = &world->processes[self];
  struct comm *child = &world->comms[process->child];
  bool can_start = child->joiners == child->members && child->members == process->survivors;
  for (int a = 0; a < world->count; a++)
    for (int b = 0; b < world->count; b++)
      can_start &= !has(child->members, a) || !has(child->members, b) ||
                   (is_linked(world, a, b) && !world->processes[a].is_dead);
  child->has_started |= can_start;
  if (!child->has_started && !(gone_for(world, self, process->comm) & process->survivors) &&
      world->now_ns - process->step_ns < TIMEOUT_NS / 2)
    return false;
  child->joiners &= ~(1U << self);
  process->has_joined = child->has_started && has_majority(world, self);
  struct rank_set ranks;
  int count = as_ranks(world, self, &ranks);
  if (process->has_joined) majority_commit(&process->majority, &ranks, count);
  call(world, self, VOTING_JOINED, (struct vote){.vote = process->has_joined ? JOINED : FAILED});
  return true;
}

static void check_one_view(struct world *world, struct instance *instance,
                           const struct decision *decision) {
  HOLDS(instance->rounds < MAX_ROUNDS, "too many rounds");
  uint64_t outcome = to_bits(&decision->gone) | to_bits(&decision->late) << MAX_PROCESSES |
                     (unsigned)decision->unanimous << 2 * MAX_PROCESSES;
  int round = instance->rounds++;
  instance->outcomes[round] = outcome;
  for (int other = 0; other < world->count; other++) {
    const struct instance *theirs = find_instance(world, other, instance->comm, &instance->group);
    HOLDS(theirs->rounds <= round || theirs->outcomes[round] == outcome,
          "process %d decided otherwise in round %d", other, round);
    HOLDS(!decision_lists(decision, other) || world->processes[other].is_dead ||
              world->processes[other].step == FINISHED,
          "process %d is listed, and is neither dead nor finished", other);
  }
}

static void act_on(struct world *world, int self, const struct decision *decision) {
  struct process *process = &world->processes[self];
  unsigned late = to_bits(&decision->late) & process->survivors;
  unsigned listed = (to_bits(&decision->gone) & process->survivors) | late;
  process->survivors &= ~listed;
  if (has(listed, self) || (late && process->step != AGREEING) ||
      (process->step != AGREEING && !listed && !decision->unanimous)) {
    rest(world, self);
  } else if (process->step == AGREEING) {
    shrink(world, self, process->survivors);
  } else if (listed) {
    attempt(world, self);
  } else if (process->step == VOTING_READY) {
    memcpy(&process->child, &decision->note, sizeof process->child);
    world->comms[process->child].joiners |= 1U << self;
    enter(world, self, JOINING);
  } else {
    if (process->has_joined) {
      world->comms[process->child].holders |= 1U << self;
      process->comm = process->child;
      process->majority = (struct majority){0};
      process->picks_own_list = false;
    }
    rest(world, self);
  }
}

bool run_program(struct world *world, int self) {
  struct process *process = &world->processes[self];
  if (process->step == FINISHED || (process->step == IDLE && world->now_ns < process->wake_ns))
    return false;
  if (process->step == JOINING) return join(world, self);
  if (process->step == IDLE) {
    recover(world, self);
    return true;
  }
  struct decision decision;
  if (!consensus_collect(process->waits_in->consensus, &decision)) {
    /* After the timeout, each coordinator that stays silent costs a follower 1.5 s, or twice that
     * if it falls silent between its steps. */
    uint64_t since_ns = MAX(process->step_ns, world->fault_ns);
    HOLDS(world->now_ns < since_ns + TIMEOUT_NS + (uint64_t)world->count * 3 * NS_PER_S,
          "process %d waits for ever", self);
    return false;
  }
  if (world->expects_one_view) check_one_view(world, process->waits_in, &decision);
  act_on(world, self, &decision);
  return true;
}
