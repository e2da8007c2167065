#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "transport/shm/reply_buffers.h"
#include "transport/shm/shm.h"

enum { BUFFER_BYTES = 64 << 10, BUDGET_BUFFERS = 12, LINKS = 5, MANY_PAYLOADS = 1000 };

static void early_links_leave_half_of_the_budget_to_busy_ones(void **state) {
  (void)state;
  struct segment segment;
  struct error_text reason;
  assert_true(segment_open(&segment, shm_make_segment(&reason), 1, &reason));
  struct reply_budget budget = {.limit_bytes = BUDGET_BUFFERS * BUFFER_BYTES};
  _Atomic uint64_t blocks[LINKS] = {0};
  struct reply_buffers links[LINKS];
  for (int i = 0; i < LINKS; i++) {
    links[i] = (struct reply_buffers){.segment = &segment,
                                      .budget = &budget,
                                      .shared_block = &blocks[i],
                                      .buffer_bytes = BUFFER_BYTES,
                                      .allocates_early = i < LINKS - 1};
    reply_buffers_note_miss(&links[i]);
  }
  assert_int_equal(links[0].made, REPLY_BUFFERS_OF_EACH_END);
  assert_int_equal(budget.used_bytes, budget.limit_bytes / 2);

  for (int i = LINKS - 1; i >= 0; i--) {
    for (int miss = 0; miss <= REPLY_BUFFERS_OF_EACH_END; miss++) {
      links[i].payloads_read = MANY_PAYLOADS;
      reply_buffers_note_miss(&links[i]);
    }
  }
  assert_int_equal(links[LINKS - 1].made, REPLY_BUFFERS_OF_EACH_END);
  assert_int_equal(budget.used_bytes, budget.limit_bytes);

  for (int i = 0; i < LINKS; i++) reply_buffers_close(&links[i]);
  assert_int_equal(budget.used_bytes, 0);
  segment_close(&segment);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(early_links_leave_half_of_the_budget_to_busy_ones),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
