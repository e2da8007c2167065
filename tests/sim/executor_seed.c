/* Runs communicators without a network, on any topology, with tiny tiles, over queues that hold no
 * more than they promise. A random rank takes each turn. If a whole round moves nothing, they have
 * deadlocked. */
#include "mccl/sim/dice.h"
#include "mccl/sim/fiber.h"
#include "mccl/sim/fingerprints.h"
#include "mccl/sim/queues.h"
#include "tests/sim/simulations.h"
#include "tests/sim/worker.h"

/* Enough for the trees, which the library chooses only for many ranks. */
enum { MOST_RANKS = 24 };

struct member {
  const struct program *program;
  mcclComm_t comm;
  struct fiber *fiber;
  int eagerness; /* the most steps that it takes in a turn */
  bool is_done;
};

/* One host, a host for each rank, or hosts of unequal size whose ranks are interleaved. */
static void draw_leaders(uint64_t *random, int ranks, int *leaders) {
  int joining_odds = (int)DRAW_ONE_OF(random, 1, 2, 2, 3, INT32_MAX);
  for (int r = 0; r < ranks; r++)
    leaders[r] = r > 0 && one_in(random, joining_odds) ? leaders[draw_below(random, r)] : r;
}

static struct program draw_program(uint64_t *random, int ranks) {
  struct program program = program_draw(random, ranks, draw_between(random, 64, 8192));
  program.capacity[CHANNEL_COLLECTIVE].message_bytes = 16 * draw_between(random, 1, 32);
  program.capacity[CHANNEL_COLLECTIVE].messages = draw_between(random, 2, 16);
  /* So that messages of a few tiles lie on both sides of every choice of algorithm. */
  program.costs = (struct link_costs){.round_ps = 1000 * draw_between(random, 16, 1 << 16),
                                      .message_ps = 1000 * draw_between(random, 16, 1 << 16),
                                      .byte_ps = 1000};
  return program;
}

static void end_step(struct scheduler *scheduler, enum movement movement) {
  (void)scheduler, (void)movement;
  fiber_yield();
}

static void make_calls(void *subject) {
  struct member *member = subject;
  for (int i = 0; i < member->program->call_count; i++)
    worker_call(member->program, i, member->comm);
}

/* Returns whether anything moved. */
static bool step(struct member *member) {
  if (member->is_done) return false;
  const struct progress *progress = &member->comm->progress;
  uint64_t before = progress->collective_moves + progress->finishes;
  bool was_running = progress->running;
  member->is_done = !fiber_resume(member->fiber);
  return !was_running || progress->collective_moves + progress->finishes != before;
}

static bool take_turn(uint64_t *random, struct member *member) {
  int steps = 1 + draw_below(random, member->eagerness), taken = 0;
  while (taken < steps && step(member)) taken++;
  return taken > 0;
}

/* Returns a fingerprint of the turns that moved something. */
static uint64_t run_until_still(uint64_t *random, struct member *members, int ranks) {
  uint64_t history = 0;
  for (int still = 0, rank = 0; still < ranks;) {
    rank = still ? (rank + 1) % ranks : draw_below(random, ranks);
    bool moved = take_turn(random, &members[rank]);
    still = moved ? 0 : still + 1;
    if (moved) history = fingerprint(history, &rank, sizeof rank);
  }
  return history;
}

void executor_seed_run(uint64_t seed, bool traced, struct tally *tally) {
  uint64_t random = seed;
  int ranks = 1 + draw_below(&random, one_in(&random, 4) ? MOST_RANKS : 8), leaders[MOST_RANKS];
  draw_leaders(&random, ranks, leaders);
  struct program program = draw_program(&random, ranks);
  program.leaders = leaders;
  if (traced) program_print(&program);
  struct settings settings = {0};
  struct sim_comm_plan plan = program_plan_comm(&program, &settings);
  struct queues *queues = queues_create(&(struct queues_plan){.ranks = ranks});
  struct scheduler scheduler = {end_step};
  struct member members[MOST_RANKS];
  for (int r = 0; r < ranks; r++) {
    members[r] =
        (struct member){.program = &program,
                        .comm = sim_comm_create(&plan, r, queues_transport(queues, r, NULL, NULL),
                                                NULL, &scheduler),
                        .fiber = fiber_create(make_calls, &members[r]),
                        .eagerness = (int)draw_between(&random, 1, 256)};
  }

  tally->history += run_until_still(&random, members, ranks);
  tally->calls += program.call_count;
  bool done = true;
  for (int r = 0; r < ranks; r++) {
    worker_print_wait(&program, members[r].comm);
    done &= members[r].is_done;
  }
  REQUIRE(done, "the executors deadlock");
  REQUIRE(queues_are_empty(queues), "a message is never read");
  for (int r = 0; r < ranks; r++) {
    fiber_free(members[r].fiber);
    sim_comm_free(members[r].comm);
  }
  queues_free(queues);
}
