#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <unistd.h>

#include "transport/shm/arena.h"

enum { BLOCKS = 6, BLOCK_BYTES = 1 << 20 };

static void a_view_grows_with_what_is_asked_for(void **state) {
  (void)state;
  struct error_text reason;
  struct arena_view view = {0};
  char *blocks[BLOCKS];
  for (int i = 0; i < BLOCKS; i++) {
    blocks[i] = arena_allocate(BLOCK_BYTES, &reason);
    assert_non_null(blocks[i]);
    blocks[i][BLOCK_BYTES - 1] = (char)(i + 1);
    for (int seen = i; seen >= 0; seen--) {
      const char *mapped = arena_view_at(&view, getpid(), arena_locate(blocks[seen]), BLOCK_BYTES);
      assert_non_null(mapped);
      assert_int_equal(mapped[BLOCK_BYTES - 1], seen + 1);
    }
    assert_in_range(view.bytes, 1, 2 * (i + 1) * BLOCK_BYTES);
  }
  assert_null(arena_view_at(&view, getpid(), arena_locate(blocks[1]), view.arena_bytes));
  arena_view_close(&view);
  for (int i = 0; i < BLOCKS; i++) assert_true(arena_release(blocks[i]));
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(a_view_grows_with_what_is_asked_for)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
