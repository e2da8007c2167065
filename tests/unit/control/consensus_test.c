/* Consensus on virtual time, with messages in a random order and ranks that die or stop. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>

#include "mccl/control/consensus.h"
#include "transport/os/clock.h"

enum { RANKS = 5, ROUNDS = 3, QUEUE = 32, MAX_STEPS = 200000, SEEDS = 1500 };

static const uint64_t timeout_ns = 10 * NS_PER_S;

struct queue {
  struct consensus_message messages[QUEUE];
  unsigned head, tail;
};

struct node {
  struct consensus *consensus;
  enum { RUNNING, STOPPED, ENDED } state;
  bool absent, waiting;
  struct rank_set gone;
  uint64_t due_ns;
  int rounds;
  struct decision decisions[ROUNDS];
  struct queue inbox[RANKS];
};

static struct world {
  unsigned short random[3];
  uint64_t now_ns;
  struct node nodes[RANKS];
} world;

static int draw(int bound) { return (int)(nrand48(world.random) % bound); }

static void make_world(unsigned short seed) {
  struct consensus_group group = {0};
  for (int rank = 0; rank < RANKS; rank++) rank_set_put(&group.members, rank, true);
  world.random[0] = world.random[1] = world.random[2] = seed;
  world.now_ns = NS_PER_S;
  for (int rank = 0; rank < RANKS; rank++) {
    struct node *node = &world.nodes[rank];
    consensus_free(node->consensus);
    memset(node, 0, offsetof(struct node, inbox));
    for (int from = 0; from < RANKS; from++) node->inbox[from].head = node->inbox[from].tail = 0;
    node->consensus = consensus_new(&group, rank, RANKS);
    node->due_ns = NEVER_NS;
  }
}

/* Each of these does one thing for `rank` that concerns `other`, and says whether there was one. */
static bool send_message(int rank, int other) {
  struct consensus *consensus = world.nodes[rank].consensus;
  struct pending_sends *pending = consensus_pending_sends(consensus);
  struct queue *queue = &world.nodes[other].inbox[rank];
  if (!rank_set_has(&pending->required, other) && !rank_set_has(&pending->if_connected, other))
    return false;
  rank_set_put(&pending->required, other, false);
  rank_set_put(&pending->if_connected, other, false);
  if (world.nodes[other].state == ENDED) return true;
  if (queue->tail - queue->head == QUEUE) queue->tail--;
  queue->messages[queue->tail++ % QUEUE] = *consensus_current_message(consensus, world.now_ns);
  return true;
}

static bool receive_message(int rank, int other) {
  struct queue *queue = &world.nodes[rank].inbox[other];
  if (queue->head == queue->tail) return false;
  consensus_receive(world.nodes[rank].consensus, other, &queue->messages[queue->head++ % QUEUE],
                    world.now_ns);
  return true;
}

/* News of a death can overtake the dead rank's last messages. */
static bool notice_end(int rank, int other) {
  struct rank_set *gone = &world.nodes[rank].gone;
  if (world.nodes[other].state != ENDED || rank_set_has(gone, other)) return false;
  rank_set_put(gone, other, true);
  return true;
}

/* In round 1 all notes differ. Otherwise only the odd ranks have one, which is the same. */
static char note_of(int rank, int round) { return (char)(round == 1 ? rank + 1 : rank % 2); }

/* After its last round a rank leaves at once, even with messages still to send. */
static bool run_program(int rank, int other) {
  struct node *node = &world.nodes[rank];
  if (other != rank || node->absent) return false;
  if (node->waiting) {
    if (!consensus_collect(node->consensus, &node->decisions[node->rounds])) return false;
    if (++node->rounds == ROUNDS) node->state = ENDED;
  } else {
    struct vote vote = {.vote = node->rounds == 1 ? rank : 7,
                        .note = {{note_of(rank, node->rounds)}}};
    consensus_call(node->consensus, &vote, world.now_ns + timeout_ns);
  }
  node->waiting = !node->waiting;
  return true;
}

static void advance(struct node *node) {
  node->due_ns = consensus_advance(node->consensus, &node->gone, world.now_ns);
}

/* Time passes only when nothing else can happen. Returns false once nothing ever will. */
static bool step(void) {
  static bool (*const actions[])(int, int) = {send_message, receive_message, notice_end,
                                              run_program};
  enum { CHOICES = 4 * RANKS * RANKS };
  for (int i = 0, first = draw(CHOICES); i < CHOICES; i++) {
    int choice = (first + i * 37) % CHOICES, rank = choice % RANKS;
    if (world.nodes[rank].state != RUNNING) continue;
    if (!actions[choice / (RANKS * RANKS)](rank, choice / RANKS % RANKS)) continue;
    advance(&world.nodes[rank]);
    return true;
  }
  struct node *next = NULL;
  for (struct node *node = world.nodes; node < world.nodes + RANKS; node++)
    if (node->state == RUNNING && node->due_ns < (next ? next->due_ns : NEVER_NS)) next = node;
  if (!next) return false;
  if (next->due_ns > world.now_ns) world.now_ns = next->due_ns;
  advance(next);
  return true;
}

static void run(int steps) {
  while (steps > 0 && step()) steps--;
}

static void check_round(int round, const struct rank_set *victims) {
  const struct decision *first = NULL;
  for (int rank = 0; rank < RANKS; rank++) {
    const struct node *node = &world.nodes[rank];
    if (node->rounds > round && !first) first = &node->decisions[round];
    if (node->rounds > round) assert_memory_equal(&node->decisions[round], first, sizeof *first);
    if (!rank_set_has(victims, rank)) assert_true(node->rounds > round);
  }
  int present = 0, note = 0;
  for (int rank = 0; first && rank < RANKS; rank++) {
    if (decision_lists(first, rank)) assert_true(rank_set_has(victims, rank));
    present += !decision_lists(first, rank);
    if (!decision_lists(first, rank) && !note) note = (unsigned char)note_of(rank, round);
    if (world.nodes[rank].rounds < round) assert_true(decision_lists(first, rank));
  }
  if (first) assert_int_equal(first->note.internal[0], note);
  if (first) assert_int_equal(first->unanimous, round != 1 || present == 1);
}

static void run_with_victims(int state) {
  for (int seed = 0; seed < SEEDS; seed++) {
    make_world((unsigned short)seed);
    struct rank_set victims = {0};
    for (int count = draw(RANKS); count > 0; count--) {
      run(draw(90));
      int victim = draw(2) ? draw(RANKS) : rank_set_count_below(&victims, RANKS);
      if (world.nodes[victim].state == RUNNING) world.nodes[victim].state = state;
      rank_set_put(&victims, victim, true);
    }
    run(MAX_STEPS);
    assert_false(step());
    for (int round = 0; round < ROUNDS; round++) check_round(round, &victims);
    if (state == ENDED) assert_int_equal(world.now_ns, NS_PER_S);
  }
}

static void deaths_at_any_moment_cost_no_time_and_split_nobody(void **state) {
  (void)state;
  run_with_victims(ENDED);
}

static void ranks_that_stop_at_any_moment_split_nobody(void **state) {
  (void)state;
  run_with_victims(STOPPED);
}

static void a_coordinator_that_never_calls_lists_itself_at_the_timeout(void **state) {
  (void)state;
  make_world(1);
  world.nodes[0].absent = true;
  run(MAX_STEPS);
  assert_int_equal(world.now_ns, NS_PER_S + timeout_ns);
  world.nodes[0].absent = false;
  run(MAX_STEPS);
  for (int rank = 0; rank < RANKS; rank++) {
    assert_int_equal(world.nodes[rank].rounds, ROUNDS);
    assert_int_equal(world.nodes[rank].decisions[0].late.bits[0], 1);
  }
}

static void a_rank_that_wakes_learns_that_it_was_left_out(void **state) {
  (void)state;
  make_world(2);
  run_program(0, 0);
  advance(&world.nodes[0]);
  world.nodes[0].state = STOPPED;
  run(MAX_STEPS);
  world.nodes[0].state = RUNNING;
  advance(&world.nodes[0]);
  for (int other = 1; other < RANKS; other++)
    while (receive_message(0, other)) continue;
  run(MAX_STEPS);
  assert_int_equal(world.nodes[0].decisions[0].late.bits[0], 1);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(deaths_at_any_moment_cost_no_time_and_split_nobody),
      cmocka_unit_test(ranks_that_stop_at_any_moment_split_nobody),
      cmocka_unit_test(a_coordinator_that_never_calls_lists_itself_at_the_timeout),
      cmocka_unit_test(a_rank_that_wakes_learns_that_it_was_left_out),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
