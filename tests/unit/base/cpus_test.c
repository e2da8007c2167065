#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "mccl/base/cpus.h"

/* Four ranks may each use `cores` cores, and rank r is in cgroup `groups[r]`. */
static bool is_excessive(int cores, int quota, const char *groups) {
  struct cpus ranks[4] = {0};
  struct cpu_demand demand = {0};
  for (int r = 0; r < 4; r++) {
    for (int core = 0; core < cores; core++) CPU_SET(core, &ranks[r].allowed);
    ranks[r].quota = quota;
    ranks[r].quota_group = (uint64_t)groups[r];
    cpu_demand_add(&demand, &ranks[0], &ranks[r]);
  }
  return cpu_demand_is_excessive(&demand, &ranks[0]);
}

static void a_quota_limits_only_the_ranks_inside_it(void **state) {
  (void)state;
  assert_false(is_excessive(64, 2, "aabb"));
  assert_false(is_excessive(64, 1, "abcd"));
  assert_true(is_excessive(64, 2, "aaab"));
}

static void all_ranks_of_a_machine_compete_for_its_cores(void **state) {
  (void)state;
  assert_false(is_excessive(4, 0, "aaaa"));
  assert_true(is_excessive(3, 2, "abcd"));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_quota_limits_only_the_ranks_inside_it),
      cmocka_unit_test(all_ranks_of_a_machine_compete_for_its_cores),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
