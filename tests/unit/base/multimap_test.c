#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "mccl/base/multimap.h"

enum { KEYS = 1000, COPIES = 3 };

static void each_key_keeps_its_order_through_growth_and_removal(void **state) {
  (void)state;
  static struct multimap_node nodes[COPIES][KEYS];
  struct multimap map = {0};
  for (uint64_t key = 0; key < KEYS; key++)
    for (int copy = 0; copy < COPIES; copy++) multimap_add(&map, &nodes[copy][key], key << 32);
  assert_null(multimap_first(&map, 1));

  for (uint64_t key = 0; key < KEYS; key++) multimap_remove(&map, &nodes[key % COPIES][key]);
  for (uint64_t key = 0; key < KEYS; key++) {
    for (uint64_t copy = 0; copy < COPIES; copy++) {
      if (copy == key % COPIES) continue;
      assert_ptr_equal(multimap_first(&map, key << 32), &nodes[copy][key]);
      multimap_remove(&map, &nodes[copy][key]);
    }
    assert_null(multimap_first(&map, key << 32));
  }
  assert_int_equal(map.keys, 0);
  multimap_free(&map);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(each_key_keeps_its_order_through_growth_and_removal),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
