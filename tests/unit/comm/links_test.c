#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "mccl/comm/links.h"

enum { CHECKS = 64 };

static int count_listings(int ranks) {
  struct members members = {.topology.ranks = ranks};
  struct links links = {.members = &members};
  int listings = 0;
  for (uint64_t check = 1; check <= CHECKS; check++)
    listings += links_claim_listing(&links, check * CHECK_INTERVAL_NS);
  return listings;
}

static void a_larger_communicator_lists_its_paths_less_often(void **state) {
  (void)state;
  assert_int_equal(count_listings(2), CHECKS);
  assert_int_equal(count_listings(256), CHECKS);
  assert_int_equal(count_listings(4096), CHECKS / 16);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_larger_communicator_lists_its_paths_less_often),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
