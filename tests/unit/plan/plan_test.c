/* Runs every rank's plan on symbols, over queues that hold two messages. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/param.h>

#include <cmocka.h>

#include "mccl/plan/algorithms/algorithms.h"
#include "mccl/plan/topology.h"

enum goal { REDUCED, SCATTERED_REDUCED, GATHERED, SCATTERED, EXCHANGED, BROADCAST, MET };
enum { DIVIDED = 1, ROOTED = 2, ANY_ORDER = 4, TWO_LEVELS = 8, ANY_LEVELS = 16, ROOT_ONLY = 32 };

/* Messages that all of n ranks send together, each one block long. */
static long n_squared(long n) { return n * (n - 1); }
static long twice_n_squared(long n) { return 2 * n * (n - 1); }
static long n_squared_and_n(long n) { return (n + 1) * (n - 1); }
static long one_each(long n) { return n - 1; }

/* The most messages that one of n ranks may send and receive together. */
static long rounds_of(long n, long radix) {
  long rounds = 0;
  for (long reach = 1; reach < n; reach *= radix) rounds++;
  return rounds;
}
static long two(long n) { return n * 0 + 2; }
static long twice_each(long n) { return 2 * (n - 1); }
static long thrice_each(long n) { return 3 * (n - 1); }
static long four_each(long n) { return 4 * (n - 1); }
static long eight_each(long n) { return 8 * (n - 1); }
static long log_2(long n) { return rounds_of(n, 2); }
static long n_log_n(long n) { return n * log_2(n); }
static long twice_log_2(long n) { return 2 * log_2(n); }
static long tree_of_4(long n) { return 3 * rounds_of(n, 4); }
static long one_phase(long n) { return 2 * tree_of_4(n); }
static long phase_and_tree(long n) { return 3 * tree_of_4(n); }
static long two_phases(long n) { return 4 * tree_of_4(n); }

static const struct subject {
  algorithm_fn algorithm;
  enum goal goal;
  unsigned traits;
  long (*messages)(long ranks);
  long (*most_messages)(long ranks);
} subjects[] = {
    {bruck_all_reduce, REDUCED, DIVIDED | ANY_LEVELS, NULL, two_phases},
    {bruck_reduce, REDUCED, DIVIDED | ROOTED | ROOT_ONLY | ANY_LEVELS, NULL, phase_and_tree},
    {bruck_reduce_scatter, SCATTERED_REDUCED, ANY_LEVELS, NULL, one_phase},
    {bruck_all_gather, GATHERED, 0, NULL, one_phase},
    {bruck_all_to_all, EXCHANGED, 0, NULL, one_phase},
    {bruck_gather, GATHERED, ROOTED | ROOT_ONLY, one_each, tree_of_4},
    {bruck_scatter, SCATTERED, ROOTED, one_each, tree_of_4},
    {mesh_all_reduce, REDUCED, DIVIDED, twice_n_squared, four_each},
    {mesh_all_reduce_once, REDUCED, 0, n_squared, twice_each},
    {mesh_reduce, REDUCED, DIVIDED | ROOTED | ROOT_ONLY, n_squared_and_n, thrice_each},
    {mesh_reduce_once, REDUCED, ROOTED | ROOT_ONLY, one_each, one_each},
    {mesh_reduce_scatter, SCATTERED_REDUCED, 0, n_squared, twice_each},
    {mesh_all_gather, GATHERED, 0, n_squared, twice_each},
    {mesh_all_gather_in_turn, GATHERED, 0, n_squared, twice_each},
    {mesh_all_to_all, EXCHANGED, 0, n_squared, twice_each},
    {mesh_broadcast, BROADCAST, ROOTED, one_each, one_each},
    {mesh_gather, GATHERED, ROOTED | ROOT_ONLY, one_each, one_each},
    {mesh_scatter, SCATTERED, ROOTED, one_each, one_each},
    {mesh_barrier, MET, 0, n_squared, twice_each},
    {ring_all_reduce, REDUCED, DIVIDED | ANY_ORDER, twice_n_squared, four_each},
    {ring_reduce, REDUCED, ROOTED | ROOT_ONLY | ANY_ORDER, one_each, two},
    {ring_reduce_scatter, SCATTERED_REDUCED, ANY_ORDER, n_squared, twice_each},
    {ring_all_gather, GATHERED, 0, n_squared, twice_each},
    {ring_all_to_all, EXCHANGED, 0, n_squared, twice_each},
    {ring_broadcast, BROADCAST, ROOTED | ANY_LEVELS, one_each, two},
    {tree_broadcast, BROADCAST, ROOTED, one_each, log_2},
    {tree_barrier, MET, 0, n_log_n, twice_log_2},
    {two_level_all_reduce, REDUCED, DIVIDED | TWO_LEVELS, twice_n_squared, eight_each},
    {two_level_all_reduce_once, REDUCED, TWO_LEVELS, NULL, twice_each},
    {two_level_reduce, REDUCED, DIVIDED | ROOTED | ROOT_ONLY | TWO_LEVELS, n_squared_and_n,
     eight_each},
    {two_level_reduce_once, REDUCED, ROOTED | ROOT_ONLY | TWO_LEVELS, one_each, one_each},
    {two_level_reduce_scatter, SCATTERED_REDUCED, TWO_LEVELS, n_squared, four_each},
    {two_level_all_gather, GATHERED, TWO_LEVELS, n_squared, four_each},
};
_Static_assert(sizeof subjects / sizeof *subjects == ALGORITHM_COUNT, "all are checked");

struct symbol {
  uint64_t order;   /* a hash of the tree in which it was reduced; 0 if unwritten */
  uint64_t members; /* the sum of its contributions' hashes */
};

struct cell {
  struct symbol value;
  const struct step *reader, *writer; /* the latest */
};

struct queue {
  struct {
    struct symbol value;
    enum value_kind kind;
    uint64_t heard;
    const struct cell *in_place; /* where the peer may read the value instead */
    struct symbol *slots;        /* in a staged plan, in place of `value` */
    int slot_count, hops;
  } messages[2];
  unsigned sent, received;
};

struct player {
  struct plan *plan;
  int next_step;
  struct cell *input, *output, scratch;
  struct cell *slots[VALUE_KIND_COUNT];
  long messages;
  int hops;       /* in the longest chain of messages that has reached it */
  uint64_t heard; /* the ranks, modulo 64, of whose arrival it knows */
};

struct game {
  const struct subject *subject;
  struct topology topology;
  bool in_place;
  int input_blocks, output_blocks;
  struct player *players;
  struct queue *queues;
  long messages, crossings;
};

static uint64_t mix(uint64_t value) {
  value = (value ^ (value >> 31)) * 0x9e3779b97f4a7c15U;
  return (value ^ (value >> 29)) | 1;
}

static struct symbol contribution(int rank, int block) {
  uint64_t hash = mix(((uint64_t)rank + 1) << 33 | (uint64_t)block << 1);
  return (struct symbol){hash, hash};
}

static struct symbol join(struct symbol left, struct symbol right) {
  if (!left.order) return right;
  return (struct symbol){mix(left.order * 3 + right.order), left.members + right.members};
}

static struct queue *queue_of(const struct game *game, int sender, int receiver) {
  assert_int_not_equal(sender, receiver);
  return &game->queues[(size_t)sender * (size_t)game->topology.ranks + (size_t)receiver];
}

static struct cell *cell_of(const struct game *game, struct player *player,
                            struct operand operand) {
  if (operand.place == PLACE_SCRATCH) return &player->scratch;
  if (operand.place == PLACE_SLOT) {
    assert_in_range(operand.index, 0, player->plan->slots[operand.kind] - 1);
    return &player->slots[operand.kind][operand.index];
  }
  bool is_input = operand.place == PLACE_INPUT;
  int blocks = is_input ? game->input_blocks : game->output_blocks;
  assert_true(operand.index == WHOLE ? blocks == 1 : operand.index < blocks);
  return (is_input ? player->input : player->output) + (operand.index == WHOLE ? 0 : operand.index);
}

static void assert_independent(const struct game *game, const struct step *a,
                               const struct step *b) {
  if (game->subject->goal != MET) assert_true(!a || a == b || a->round < b->round);
}

static bool is_ready(const struct game *game, int rank, const struct step *step,
                     const struct operand *operands) {
  for (int i = 0; i < step->source_count + step->sink_count; i++) {
    if (operands[i].place != PLACE_PEER) continue;
    bool reads = i < step->source_count;
    int peer = operands[i].index;
    struct queue *queue = reads ? queue_of(game, peer, rank) : queue_of(game, rank, peer);
    if (queue->sent - queue->received == (reads ? 0 : 2)) return false;
  }
  return true;
}

static struct symbol take(struct game *game, int rank, const struct step *step,
                          struct operand source) {
  struct player *player = &game->players[rank];
  if (source.place != PLACE_PEER) {
    struct cell *cell = cell_of(game, player, source);
    assert_true(cell->value.order != 0);
    assert_independent(game, cell->writer, step);
    cell->reader = step;
    return cell->value;
  }
  struct queue *queue = queue_of(game, source.index, rank);
  unsigned slot = queue->received++ % 2;
  if (game->subject->goal <= SCATTERED_REDUCED)
    assert_int_equal(queue->messages[slot].kind, source.kind);
  if (queue->messages[slot].in_place && game->subject->goal != MET)
    assert_int_equal(queue->messages[slot].in_place->value.order,
                     queue->messages[slot].value.order);
  player->messages++;
  player->heard |= queue->messages[slot].heard;
  return queue->messages[slot].value;
}

static const struct cell *zero_copy_source(const struct game *game, struct player *player,
                                           const struct step *step) {
  const struct operand *source = &player->plan->operands[step->first];
  if (step->source_count > 1 || source->place != PLACE_INPUT)
    return step->extent.place == PLACE_OUTPUT ? cell_of(game, player, step->extent) : NULL;
  return game->in_place && player->plan->overwrites_input_early ? NULL
                                                                : cell_of(game, player, *source);
}

static void give(struct game *game, int rank, const struct step *step, struct operand sink,
                 struct symbol value) {
  struct player *player = &game->players[rank];
  if (sink.place != PLACE_PEER) {
    assert_int_not_equal(sink.place, PLACE_INPUT);
    struct cell *cell = cell_of(game, player, sink);
    assert_independent(game, cell->writer, step);
    if (cell->value.order != value.order) assert_independent(game, cell->reader, step);
    *cell = (struct cell){value, cell->reader, step};
    return;
  }
  struct queue *queue = queue_of(game, rank, sink.index);
  unsigned slot = queue->sent++ % 2;
  queue->messages[slot].value = value;
  queue->messages[slot].kind = sink.kind;
  queue->messages[slot].heard = player->heard;
  queue->messages[slot].in_place = zero_copy_source(game, player, step);
  player->messages++;
  game->messages++;
  game->crossings += game->topology.host_of[rank] != game->topology.host_of[sink.index];
}

static struct operand nth(struct operand operand, int n) {
  operand.index = (int16_t)(operand.index + n);
  return operand;
}

/* Returns the step's `blocks` values, for the caller to free. */
static struct symbol *take_blocks(struct game *game, int rank, const struct step *step,
                                  const struct operand *sources) {
  struct player *player = &game->players[rank];
  if (sources->place == PLACE_PEER) {
    struct queue *queue = queue_of(game, sources->index, rank);
    unsigned slot = queue->received++ % 2;
    assert_int_equal(queue->messages[slot].kind, step->kind);
    assert_int_equal(queue->messages[slot].slot_count, step->blocks);
    player->hops = MAX(player->hops, queue->messages[slot].hops);
    player->messages++;
    return queue->messages[slot].slots;
  }
  struct symbol *values = calloc((size_t)step->blocks, sizeof *values);
  if (!values) abort();
  for (int i = 0, taken = 0; i < step->source_count; i++)
    for (int n = 0; n <= sources[i].more; n++)
      values[taken++] = take(game, rank, step, nth(sources[i], n));
  return values;
}

static void take_staged_step(struct game *game, int rank, const struct step *step,
                             const struct operand *sources) {
  struct player *player = &game->players[rank];
  const struct operand *sinks = sources + step->source_count;
  struct symbol *values = take_blocks(game, rank, step, sources);
  if (sinks->place == PLACE_PEER) {
    struct queue *queue = queue_of(game, rank, sinks->index);
    unsigned slot = queue->sent++ % 2;
    queue->messages[slot].slots = values;
    queue->messages[slot].slot_count = step->blocks;
    queue->messages[slot].kind = step->kind;
    queue->messages[slot].hops = player->hops + 1;
    player->messages++;
    game->messages++;
    return;
  }
  for (int i = 1; step->reduces && i < step->blocks; i++) values[0] = join(values[0], values[i]);
  for (int i = 0, given = 0; i < step->sink_count; i++)
    for (int n = 0; n <= sinks[i].more; n++)
      give(game, rank, step, nth(sinks[i], n), values[given++]);
  free(values);
}

static bool take_step(struct game *game, int rank) {
  struct player *player = &game->players[rank];
  if (!player->plan || player->next_step == player->plan->step_count) return false;
  const struct step *step = &player->plan->steps[player->next_step];
  const struct operand *operands = &player->plan->operands[step->first];
  if (!is_ready(game, rank, step, operands)) return false;
  player->next_step++;
  if (player->plan->is_staged) {
    take_staged_step(game, rank, step, operands);
    return true;
  }
  struct symbol value = {0};
  for (int i = 0; i < step->source_count; i++)
    value = join(value, take(game, rank, step, operands[i]));
  for (int i = 0; i < step->sink_count; i++)
    give(game, rank, step, operands[step->source_count + i], value);
  return true;
}

static struct symbol folded_in_order(const struct topology *topology, int block) {
  struct symbol total = {0};
  for (int host = 0; host < topology->hosts; host++) {
    struct symbol partial = {0};
    for (int rank = 0; rank < topology->ranks; rank++)
      if (topology->host_of[rank] == host) partial = join(partial, contribution(rank, block));
    total = join(total, partial);
  }
  return total;
}

static void check_block(const struct game *game, int block) {
  const struct subject *subject = game->subject;
  const struct topology *topology = &game->topology;
  struct symbol expected = folded_in_order(topology, block);
  const struct cell *at_root = game->players[topology->root].output;
  if ((subject->traits & ANY_ORDER) && at_root) expected.order = at_root[block].value.order;
  for (int rank = 0; rank < topology->ranks; rank++) {
    if ((subject->traits & ROOT_ONLY) && rank != topology->root) continue;
    if (subject->goal == SCATTERED_REDUCED) expected = folded_in_order(topology, rank);
    if (subject->goal == GATHERED) expected = contribution(block, 0);
    if (subject->goal == SCATTERED) expected = contribution(topology->root, rank);
    if (subject->goal == EXCHANGED) expected = contribution(block, rank);
    if (subject->goal == BROADCAST) expected = contribution(topology->root, 0);
    const struct cell *output = game->players[rank].output;
    struct symbol got = output ? output[block].value : (struct symbol){0};
    assert_int_equal(got.members, expected.members);
    if (subject->goal != SCATTERED_REDUCED || !(subject->traits & ANY_ORDER))
      assert_int_equal(got.order, expected.order);
  }
}

/* A delegate may serve a block of every host, so each host counts as if it were the widest. */
static int padded_ranks(const struct topology *topology) {
  int widest = 0;
  for (int host = 0; host < topology->hosts; host++)
    widest = MAX(widest, topology_host(topology, host).count);
  return topology->hosts * widest;
}

static void check_outcome(const struct game *game) {
  const struct subject *subject = game->subject;
  int ranks = game->topology.ranks;
  long most_messages =
      subject->most_messages(subject->traits & TWO_LEVELS ? padded_ranks(&game->topology) : ranks);
  for (int rank = 0; rank < ranks; rank++) {
    const struct player *player = &game->players[rank];
    assert_true(player->plan && player->next_step == player->plan->step_count);
    assert_in_range(player->messages, 0, most_messages);
    assert_in_range(player->hops, 0, (subject->traits & DIVIDED ? 2 : 1) * rounds_of(ranks, 4));
    if (subject->goal == MET)
      assert_int_equal(__builtin_popcountll(player->heard), ranks < 64 ? ranks : 64);
  }
  for (int i = 0; i < ranks * ranks; i++)
    assert_int_equal(game->queues[i].sent, game->queues[i].received);
  for (int block = 0; subject->goal != MET && block < game->output_blocks; block++)
    check_block(game, block);
  int owners = game->topology.owners;
  if (subject->messages && owners == ranks)
    assert_int_equal(game->messages, subject->messages(ranks));
  if (subject->algorithm == bruck_all_reduce && owners == 1)
    assert_int_equal(game->messages, 2 * (ranks - 1));
  if (subject->algorithm == two_level_all_reduce)
    assert_int_equal(game->crossings, 2 * owners * (game->topology.hosts - 1));
}

static void set_up_rank(struct game *game, int rank, struct cell *cells) {
  bool in_place = game->in_place;
  struct player *player = &game->players[rank];
  struct topology topology = game->topology;
  topology.rank = rank;
  *player = (struct player){.plan = plan_build(game->subject->algorithm, &topology),
                            .input = cells,
                            .output = in_place ? cells : cells + topology.ranks,
                            .heard = UINT64_C(1) << rank % 64};
  if (!player->plan) abort();
  for (int kind = 0; kind < VALUE_KIND_COUNT; kind++)
    player->slots[kind] = calloc((size_t)player->plan->slots[kind] + 1, sizeof(struct cell));
  if (in_place && game->input_blocks < game->output_blocks) player->input += rank;
  if (in_place && game->input_blocks > game->output_blocks) player->output += rank;
  for (int block = 0; block < game->input_blocks; block++)
    player->input[block].value = contribution(rank, block);
}

static void run_until_stuck(struct game *game) {
  for (bool moved = true; moved;) {
    moved = false;
    for (int rank = 0; rank < game->topology.ranks; rank++)
      while (take_step(game, rank)) moved = true;
  }
}

static void play(const struct subject *subject, const struct topology *topology, bool in_place) {
  size_t ranks = (size_t)topology->ranks;
  enum goal goal = subject->goal;
  bool both = (subject->traits & DIVIDED) || goal == EXCHANGED;
  /* A step that touches a block without data fails in cell_of. */
  int blocks = topology->owners;
  struct game game = {.subject = subject,
                      .topology = *topology,
                      .in_place = in_place,
                      .input_blocks =
                          both || goal == SCATTERED_REDUCED || goal == SCATTERED ? blocks : 1,
                      .output_blocks = both || goal == GATHERED ? blocks : 1,
                      .players = calloc(ranks, sizeof(struct player)),
                      .queues = calloc(ranks * ranks, sizeof(struct queue))};
  struct cell *cells = calloc(2 * ranks * ranks, sizeof *cells);
  if (!cells || !game.players || !game.queues) abort();
  for (int rank = 0; rank < game.topology.ranks; rank++)
    set_up_rank(&game, rank, cells + 2 * ranks * (size_t)rank);
  run_until_stuck(&game);
  check_outcome(&game);
  for (size_t rank = 0; rank < ranks; rank++) {
    plan_free(game.players[rank].plan);
    for (int kind = 0; kind < VALUE_KIND_COUNT; kind++) free(game.players[rank].slots[kind]);
  }
  free(cells);
  free(game.players);
  free(game.queues);
}

static int one_host(int rank) { return rank * 0; }
static int hosts_of_four(int rank) { return rank / 4 * 4; }
static int dealt_to_three_hosts(int rank) { return rank % 3; }
static int hosts_that_double(int rank) {
  return rank == 0 ? 0 : 1 << (31 - __builtin_clz((unsigned)rank));
}

static void play_all(int ranks, int (*leader_of)(int rank)) {
  int leaders[ranks];
  for (int rank = 0; rank < ranks; rank++) leaders[rank] = leader_of(rank);
  struct topology topology;
  assert_true(topology_init(&topology, 0, ranks, leaders));
  for (const struct subject *subject = subjects; subject < subjects + ALGORITHM_COUNT; subject++) {
    bool wants_two = subject->traits & TWO_LEVELS;
    if (!(subject->traits & ANY_LEVELS) && wants_two != topology_has_two_levels(&topology))
      continue;
    int root_step = ranks <= 8 ? 1 : ranks / 2 - 1;
    for (topology.root = 0; topology.root < (subject->traits & ROOTED ? ranks : 1);
         topology.root += root_step) {
      play(subject, &topology, false);
      play(subject, &topology, true);
      for (topology.owners = 1; (subject->traits & DIVIDED) && topology.owners < ranks;
           topology.owners = topology.owners * 5 + ranks % 3)
        play(subject, &topology, (ranks + topology.owners) % 2);
      topology.owners = ranks;
    }
  }
  topology_free(&topology);
}

static void every_plan_is_right_on_one_host(void **state) {
  (void)state;
  for (int ranks = 1; ranks <= 64; ranks++) play_all(ranks, one_host);
}

static void every_plan_is_right_on_hosts_of_any_size(void **state) {
  (void)state;
  for (int ranks = 3; ranks <= 64; ranks++) {
    play_all(ranks, hosts_of_four);
    play_all(ranks, dealt_to_three_hosts);
    play_all(ranks, hosts_that_double);
  }
}

static void every_plan_is_right_for_large_odd_jobs(void **state) {
  (void)state;
  const int sizes[] = {127, 201, 333};
  for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
    play_all(sizes[i], one_host);
    play_all(sizes[i], hosts_of_four);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_plan_is_right_on_one_host),
      cmocka_unit_test(every_plan_is_right_on_hosts_of_any_size),
      cmocka_unit_test(every_plan_is_right_for_large_odd_jobs),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
