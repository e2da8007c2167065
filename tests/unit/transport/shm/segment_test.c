#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "transport/shm/segment.h"
#include "transport/shm/shm.h"

enum { THREADS = 4, LIVE_BLOCKS = 24, ROUNDS = 1500 };

struct user {
  pthread_t thread;
  struct segment *segment;
  unsigned seed;
  int faults;
};

static void open_segment(struct segment *segment) {
  struct error_text reason;
  assert_true(segment_open(segment, shm_make_segment(&reason), 1, &reason));
}

/* Checks that one word holds `old`, and writes `new` there. */
static void replace_word(struct user *user, uint64_t address, uint64_t old, uint64_t new) {
  struct error_text reason;
  uint64_t *word = segment_at(user->segment, address, &reason);
  user->faults += *word != old;
  *word = new;
}

/* Does so in each page of a block. */
static void mark(struct user *user, uint64_t block, uint64_t old, uint64_t new) {
  for (size_t at = 0; at < block_bytes(block); at += user->segment->page_bytes)
    replace_word(user, block_address(block) + at, old, new);
}

static void *churn(void *argument) {
  static const size_t pages[] = {1, 1, 1, 1, 2, 2, 3, 5, 5, 1, 1, 2, 7, 63, 64, 65};
  struct user *user = argument;
  struct error_text reason;
  uint64_t blocks[LIVE_BLOCKS] = {0};
  for (int round = 0; round < ROUNDS + LIVE_BLOCKS; round++) {
    uint64_t *block = &blocks[round % LIVE_BLOCKS];
    if (*block) {
      mark(user, *block, *block, 1);
      segment_free(user->segment, *block);
    }
    size_t bytes = pages[rand_r(&user->seed) % 16] * user->segment->page_bytes;
    *block = round < ROUNDS ? segment_reserve(user->segment, bytes - 1, &reason) : 0;
    user->faults += round < ROUNDS && block_bytes(*block) != bytes;
    if (*block && segment_allocate(user->segment, block_address(*block), bytes, &reason))
      mark(user, *block, 0, *block);
  }
  return NULL;
}

static void blocks_of_concurrent_users_start_zeroed_and_never_overlap(void **state) {
  (void)state;
  struct segment segment;
  open_segment(&segment);
  struct user users[THREADS];
  for (unsigned i = 0; i < THREADS; i++) {
    users[i] = (struct user){.segment = &segment, .seed = i};
    assert_int_equal(pthread_create(&users[i].thread, NULL, churn, &users[i]), 0);
  }
  for (int i = 0; i < THREADS; i++) pthread_join(users[i].thread, NULL);
  for (int i = 0; i < THREADS; i++) assert_int_equal(users[i].faults, 0);
  segment_close(&segment);
}

static void a_block_lies_in_one_window_and_is_used_again(void **state) {
  (void)state;
  enum { BLOCKS = 12, BLOCK_BYTES = 7 << 20 };
  struct segment segment;
  struct error_text reason;
  open_segment(&segment);
  uint64_t blocks[BLOCKS];
  for (int i = 0; i < BLOCKS; i++) {
    blocks[i] = segment_reserve(&segment, BLOCK_BYTES, &reason);
    uint64_t address = block_address(blocks[i]);
    assert_int_equal(segment_window_of(address), segment_window_of(address + BLOCK_BYTES - 1));
    if (i > 0) assert_true(address >= block_address(blocks[i - 1]) + BLOCK_BYTES);
  }
  segment_unreserve(&segment, blocks[3]);
  assert_int_equal(segment_reserve(&segment, BLOCK_BYTES, &reason), blocks[3]);
  segment_close(&segment);
}

static void a_block_that_fits_nowhere_is_refused(void **state) {
  (void)state;
  struct segment segment;
  struct error_text reason;
  open_segment(&segment);
  assert_int_equal(segment_reserve(&segment, segment_window_bytes(SEGMENT_WINDOWS), &reason), 0);
  assert_non_null(strstr(reason.text, "no room"));
  segment_close(&segment);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(blocks_of_concurrent_users_start_zeroed_and_never_overlap),
      cmocka_unit_test(a_block_lies_in_one_window_and_is_used_again),
      cmocka_unit_test(a_block_that_fits_nowhere_is_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
