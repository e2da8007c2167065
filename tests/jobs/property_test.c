/* Random jobs of random calls agree with the reference. JOB_SEED=N replays one job, and
 * JOB_SEEDS=N runs that many.
 * Labels: threads
 */
#include <stdlib.h>

#include "tests/support/draw.h"
#include "tests/support/trial.h"
#include "tests/support/usage.h"

enum { MAX_RANKS = 8, BATCHES = 16, MAX_BATCH = 4, DEFAULT_SEEDS = SANITIZED ? 16 : 60 };

enum manner { BLOCKING, ON_A_STREAM, IN_A_GROUP, IN_A_GROUP_ON_A_STREAM, MANNERS };

static void run_batch(struct rank *self, uint64_t *state, mcclStream_t stream) {
  enum manner manner = draw_below(state, MANNERS);
  bool grouped = manner == IN_A_GROUP || manner == IN_A_GROUP_ON_A_STREAM;
  bool queued = manner == ON_A_STREAM || manner == IN_A_GROUP_ON_A_STREAM;
  /* A rank's manner is its own affair, so now and then one differs from the rest. */
  if (draw_below(state, 2 * self->ranks) == self->index) queued = !queued;
  int count_bits = draw_below(state, 16) || SANITIZED ? 13 : 16;
  int size = 1 + draw_below(state, MAX_BATCH);
  struct trial *trials[MAX_BATCH];
  for (int i = 0; i < size; i++) {
    struct test_call call = test_call_draw(state, self->ranks, count_bits);
    trials[i] = trial_create(self, &call);
  }

  if (grouped) OK(mcclGroupStart());
  for (int i = 0; i < size; i++) OK(trial_issue(trials[i], queued ? stream : NULL));
  if (grouped) OK(mcclGroupEnd());
  if (queued) OK(mcclStreamSynchronize(stream));

  for (int i = 0; i < size; i++) {
    trial_check(trials[i]);
    trial_destroy(trials[i]);
  }
}

static void run_batches(struct rank *self) {
  const struct job *job = self->job;
  uint64_t state = ~(uint64_t)job->variant;
  mcclStream_t stream;
  OK(mcclStreamCreate(&stream));
  for (int batch = 0; batch < BATCHES; batch++) {
    check_context("batch %d with %s on %s, hosts %s", batch, job->settings,
                  getenv("MCCL_TRANSPORT"),
                  job->transports == TRANSPORTS_MIXED ? job->hosts : "alike");
    run_batch(self, &state, stream);
  }
  OK(mcclStreamDestroy(stream));
}

static void run_seed(long seed) {
  static const char *const algorithms[] = {"auto", "auto", "ring", "mesh"};
  static const char *const tiles[] = {"auto", "4096", "4352", "16384"};
  static const char *const ways[] = {"auto", "bypass", "lend"};
  static const enum job_transports choices[] = {TRANSPORTS_SHM, TRANSPORTS_UDP, TRANSPORTS_MIXED,
                                                TRANSPORTS_MIXED};
  uint64_t state = (uint64_t)seed;
  char hosts[MAX_RANKS + 1] = "";
  int ranks = 1 + draw_below(&state, MAX_RANKS);
  int host_count = 2 + draw_below(&state, 2);
  bool in_blocks = draw_below(&state, 2);
  for (int rank = 0; rank < ranks; rank++)
    hosts[rank] =
        (char)('0' + (in_blocks ? rank * host_count / ranks : draw_below(&state, host_count)));
  const char *algorithm = algorithms[draw_below(&state, LENGTH(algorithms))];
  const char *tile = tiles[draw_below(&state, LENGTH(tiles))];

  check_context("replay with JOB_SEED=%ld", seed);
  job_run(&(struct job){.body = run_batches,
                        .ranks = ranks,
                        .transports = choices[draw_below(&state, LENGTH(choices))],
                        .hosts = hosts,
                        .settings = TEXT("MCCL_ALGO=%s MCCL_TILE_BYTES=%s MCCL_SHM_WAY=%s",
                                         algorithm, tile, ways[seed % LENGTH(ways)]),
                        .variant = seed});
}

static void random_calls_match_the_reference(void **state) {
  (void)state;
  long first = number_in("JOB_SEED", 1);
  long seeds = number_in("JOB_SEEDS", getenv("JOB_SEED") ? 1 : DEFAULT_SEEDS);
  for (long seed = first; seed < first + seeds; seed++) run_seed(seed);
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(random_calls_match_the_reference)};
  return RUN_TESTS(tests, argc, argv);
}
