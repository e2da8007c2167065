#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "mccl/cli/binding.h"

enum { CPUS = 8 };

/* Returns the rank's CPUs as bits, or 0 if it is not bound. */
static unsigned share_of(const struct cpu_place places[CPUS], int rank, int ranks) {
  static struct cpu_list list = {.count = CPUS};
  for (int i = 0; i < CPUS; i++) list.places[i] = places[i];
  cpu_set_t share;
  if (!binding_share(&list, rank, ranks, &share)) return 0;
  unsigned bits = 0;
  for (int cpu = 0; cpu < CPUS; cpu++) bits |= CPU_ISSET(cpu, &share) ? 1U << cpu : 0;
  return bits;
}

/* Two packages whose cores alternate, with each core's second thread four numbers higher. */
static const struct cpu_place interleaved[CPUS] = {{0, 0, 0}, {1, 1, 1}, {0, 2, 2}, {1, 3, 3},
                                                   {0, 0, 4}, {1, 1, 5}, {0, 2, 6}, {1, 3, 7}};
static const struct cpu_place adjacent[CPUS] = {{0, 0, 0}, {0, 0, 1}, {0, 2, 2}, {0, 2, 3},
                                                {0, 4, 4}, {0, 4, 5}, {0, 6, 6}, {0, 6, 7}};

static void ranks_get_whole_cores(void **state) {
  (void)state;
  assert_int_equal(share_of(interleaved, 0, 4), 0x11);
  assert_int_equal(share_of(interleaved, 3, 4), 0x88);
  assert_int_equal(share_of(adjacent, 0, 3), 0x0f);
  assert_int_equal(share_of(adjacent, 1, 3), 0x30);
  assert_int_equal(share_of(adjacent, 2, 3), 0xc0);
}

static void a_rank_stays_within_one_package(void **state) {
  (void)state;
  assert_int_equal(share_of(interleaved, 0, 2), 0x55);
  assert_int_equal(share_of(interleaved, 1, 2), 0xaa);
}

static void ranks_get_hardware_threads_if_cores_are_too_few(void **state) {
  (void)state;
  assert_int_equal(share_of(interleaved, 0, 8), 0x01);
  assert_int_equal(share_of(interleaved, 1, 8), 0x10);
  assert_int_equal(share_of(interleaved, 0, 9), 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(ranks_get_whole_cores),
      cmocka_unit_test(a_rank_stays_within_one_package),
      cmocka_unit_test(ranks_get_hardware_threads_if_cores_are_too_few),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
