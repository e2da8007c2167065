/* The measuring of silence, on virtual time, among ranks that gossip along a line. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>

#include "mccl/control/liveness.h"

/* Only the first RUNNING ranks take part. */
enum { RUNNING = 4, STOPPED = 4, SILENT = 5, ALSO_SILENT = 6, RANKS = 7 };

static struct liveness *ranks[RUNNING];
static uint64_t now_ns;

static int set_up(void **state) {
  (void)state;
  now_ns = 100 * NS_PER_S;
  for (int rank = 0; rank < RUNNING; rank++)
    assert_non_null(ranks[rank] = liveness_new(rank, RANKS));
  return 0;
}

static int tear_down(void **state) {
  (void)state;
  for (int rank = 0; rank < RUNNING; rank++) free(ranks[rank]);
  return 0;
}

/* A message takes a whole tick for each hop. Returns the number of ranks' messages. */
static int run(uint64_t span_ns) {
  int messages = 0;
  for (uint64_t end_ns = now_ns + span_ns; now_ns < end_ns; now_ns += LIVENESS_TICK_NS) {
    struct liveness_message sent[RUNNING] = {{0}};
    for (int rank = 0; rank < RUNNING; rank++) {
      liveness_tick(ranks[rank], now_ns);
      if (rank == RUNNING - 1) liveness_vouch(ranks[rank], STOPPED);
      if (liveness_has_news(ranks[rank])) sent[rank] = liveness_current_message(ranks[rank]);
      liveness_set_news(ranks[rank], false);
    }
    for (int rank = 0; rank < RUNNING; rank++) {
      if (!sent[rank].entries.bytes) continue;
      messages++;
      if (rank > 0) liveness_receive(ranks[rank - 1], &sent[rank], now_ns);
      if (rank + 1 < RUNNING) liveness_receive(ranks[rank + 1], &sent[rank], now_ns);
    }
  }
  return messages;
}

static void one_suspicion_measures_every_silence(void **state) {
  (void)state;
  assert_int_equal(run(60 * NS_PER_S), 0);
  liveness_suspect(ranks[0], SILENT);
  for (int second = 1; second <= 100; second++) {
    run(NS_PER_S);
    for (int rank = 0; rank < RUNNING; rank++)
      for (int other = 0; other < RANKS; other++) {
        uint64_t silence_ns = liveness_silence_ns(ranks[rank], other);
        if (other <= STOPPED)
          assert_true(silence_ns < LIVENESS_LEAST_TIMEOUT_NS);
        else
          assert_in_range(silence_ns, (second - 1) * NS_PER_S, second * NS_PER_S);
      }
  }
}

static void the_rounds_end_once_the_suspect_is_heard_or_gone(void **state) {
  (void)state;
  liveness_suspect(ranks[0], SILENT);
  liveness_suspect(ranks[1], ALSO_SILENT);
  run(10 * NS_PER_S);
  assert_true(liveness_claim_warning(ranks[2]));
  assert_false(liveness_claim_warning(ranks[2]));
  liveness_vouch(ranks[3], SILENT);
  liveness_note_gone(ranks[1], ALSO_SILENT);
  run(5 * NS_PER_S);
  assert_int_equal(run(60 * NS_PER_S), 0);
  assert_int_equal(liveness_longest_silence_ns(ranks[2]), 0);

  liveness_suspect(ranks[0], SILENT);
  run(3 * NS_PER_S);
  assert_in_range(liveness_silence_ns(ranks[2], SILENT), 2 * NS_PER_S, 3 * NS_PER_S);
  assert_true(liveness_claim_warning(ranks[2]));
}

static void a_suspension_is_no_silence(void **state) {
  (void)state;
  liveness_suspect(ranks[0], SILENT);
  run(NS_PER_S);
  now_ns += 3600 * NS_PER_S;
  run(NS_PER_S);
  assert_in_range(liveness_silence_ns(ranks[0], SILENT), NS_PER_S, 3 * NS_PER_S);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_setup_teardown(one_suspicion_measures_every_silence, set_up, tear_down),
      cmocka_unit_test_setup_teardown(the_rounds_end_once_the_suspect_is_heard_or_gone, set_up,
                                      tear_down),
      cmocka_unit_test_setup_teardown(a_suspension_is_no_silence, set_up, tear_down),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
