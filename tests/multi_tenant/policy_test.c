#include "tests/multi_tenant/fixture.h"

#include "program/simulation.h"

/* At time 0, with work that splits perfectly. */
static struct contender wanting(int work_ms, int deadline_ms) {
  struct contender contender = {.demand = {.deadline_ns = deadline_ms * MILLISECOND,
                                           .widest = MAX_WIDTH,
                                           .usable = set_of_first(64)}};
  for (int width = 1; width <= MAX_WIDTH; width++)
    contender.demand.remaining_ns[width] = work_ms * MILLISECOND / width;
  return contender;
}

/* Engines are given as bits. */
static void expect(struct contender a, struct contender b, int engines, int for_a, int for_b) {
  struct engine_set pool = set_of_first(engines);
  struct engine_set grants[2];
  policy_divide((struct contender[]){a, b}, 2, &pool, 0, grants);
  assert_int_equal(grants[0].words[0], for_a);
  assert_int_equal(grants[1].words[0], for_b);
}

TEST(the_nearer_deadline_goes_first) {
  expect(wanting(10, 100), wanting(10, 20), 1, 0, 1);
  expect(wanting(10, 100), wanting(10, 6), 2, 0, 3);
}

TEST(the_shorter_request_goes_first_unless_the_other_tenant_was_slowed_more) {
  struct contender longer = wanting(20, 1000);
  expect(longer, wanting(10, 1000), 1, 0, 1);
  longer.demand.slowdown = 1.5;
  expect(longer, wanting(10, 1000), 1, 1, 0);
}

TEST(a_tenant_that_is_in_time_takes_only_engines_that_it_uses_efficiently) {
  struct contender first = wanting(10, 20);
  expect(first, wanting(10, 100), 2, 3, 0);
  first.demand.remaining_ns[2] = 7 * MILLISECOND;
  expect(first, wanting(10, 100), 2, 1, 2);
}

TEST(a_hopeless_request_yields_to_one_that_can_make_it) {
  expect(wanting(10, 2), wanting(10, 6), 2, 0, 3);
}

TEST(no_request_is_saved_with_more_than_an_equal_share) {
  struct contender modest = wanting(36, 10);
  modest.demand.widest = 4;
  struct contender wasteful = wanting(40, 10);
  for (int width = 2; width <= MAX_WIDTH; width++)
    wasteful.demand.remaining_ns[width] = 79 * MILLISECOND / width;
  wasteful.demand.slowdown = 10;
  expect(wasteful, modest, 8, 0xe1, 0x1e);
}

TEST(a_starved_tenant_gets_an_engine_whatever_its_deadline) {
  struct contender starved = wanting(10, -500);
  starved.demand.waiting_since_ns = -STARVATION_NS;
  expect(starved, wanting(10, 11), 1, 1, 0);
}

TEST(engines_that_make_no_one_faster_stay_vacant) {
  struct contender serial = wanting(10, 100);
  for (int width = 2; width <= MAX_WIDTH; width++) serial.demand.remaining_ns[width] = 10000000;
  struct contender narrow = wanting(10, 200);
  narrow.demand.widest = 2;
  expect(serial, narrow, 8, 1, 6);
}

TEST(tenants_keep_the_engines_that_they_hold) {
  struct contender a = wanting(10, 100);
  struct contender b = wanting(10, 20);
  a.demand.widest = b.demand.widest = 1;
  a.held.words[0] = 1;
  b.held.words[0] = 2;
  expect(a, b, 2, 1, 2);
}

static uint64_t random_word(uint64_t *rng) {
  return (uint64_t)(random_uniform(rng) * 0x1p32) << 32 | (uint64_t)(random_uniform(rng) * 0x1p32);
}

TEST(any_demands_give_disjoint_grants_within_the_masks) {
  uint64_t rng = 1;
  for (int round = 0; round < 2000; round++) {
    struct contender contenders[9];
    struct engine_set grants[9];
    struct engine_set left = {{random_word(&rng) & 0xffff}};
    for (int i = 0; i < 9; i++) {
      uint64_t noise[sizeof *contenders / sizeof(uint64_t)];
      for (size_t w = 0; w < sizeof noise / sizeof *noise; w++) noise[w] = random_word(&rng);
      memcpy(&contenders[i], noise, sizeof noise);
      if (round % 2) contenders[i] = wanting((int)(noise[0] % 50), (int)(noise[1] % 50));
      contenders[i].demand.usable.words[0] = noise[2];
      contenders[i].held.words[0] = noise[3];
    }
    policy_divide(contenders, round % 10, &left, 0, grants);
    for (int i = 0; i < round % 10; i++) {
      for_each_engine(engine, &grants[i]) {
        assert_true(set_has(&left, engine) && set_has(&contenders[i].demand.usable, engine));
        set_remove(&left, engine);
      }
    }
  }
}

TEST(latencies_are_learnt_for_each_width_and_follow_a_change) {
  struct latency latency = {0};
  latency_learn(&latency, 1, 2, 2000);
  assert_in_range(latency_estimate(&latency, 1, 3), 3000, 3000);
  assert_in_range(latency_estimate(&latency, 2, 1), 500, 600);
  for (int i = 0; i < 100; i++) latency_learn(&latency, 2, 1, 800);
  assert_in_range(latency_estimate(&latency, 2, 1), 790, 800);
  latency_learn(&latency, 2, 1, 1e9);
  assert_in_range(latency_estimate(&latency, 2, 1), 800, 900);
}

TEST(a_small_layer_changes_the_estimate_little) {
  struct latency latency = {0};
  for (int i = 0; i < 100; i++) {
    latency_learn(&latency, 1, 1000, 1e6);
    latency_learn(&latency, 1, 1, 1e5);
  }
  assert_in_range(latency_estimate(&latency, 1, 1), 1000, 1010);
}

TEST(the_slowdown_counts_past_requests_and_the_wait_of_the_present_one) {
  struct slowdown slowdown = {.arrival_ns = 100};
  assert_true(slowdown_expected(&slowdown, 100, 10, 1) == 1);
  assert_true(slowdown_expected(&slowdown, 120, 10, 1) == 3);
  slowdown.work = 10;
  slowdown_end_request(&slowdown, 130);
  slowdown.arrival_ns = 500;
  assert_in_range(100 * slowdown_expected(&slowdown, 500, 10, 1), 195, 200);
}

TEST(progress_gives_throughput_and_fairness) {
  struct statistics statistics[] = {{4, 3, 20, 10}, {0}, {6, 1, 80, 10}};
  struct outcome outcome = outcome_of(statistics, 3);
  assert_int_equal(outcome.met, 4);
  assert_true(outcome.throughput == 0.625 && outcome.fairness == 0.25);
}

/* Virtual time, so this is the same on every machine. */
TEST(on_16_engines_8_tenants_meet_far_more_deadlines_than_with_a_static_split) {
  struct workload workload = {.tenants = 8, .engines = 16, .target = 1.25, .seconds = 1, .seed = 1};
  int requests = 0;
  int met_static = 0;
  int met_runtime = 0;
  for (int load = 0; load < LOADS; load++) {
    struct outcome split = simulate_static(&workload, load);
    struct outcome runtime = simulate_runtime(&workload, load);
    assert_int_equal(runtime.requests, split.requests);
    assert_true(runtime.fairness > split.fairness);
    requests += split.requests;
    met_static += split.met;
    met_runtime += runtime.met;
  }
  assert_true(met_static >= 0.3 * requests);
  assert_true(met_runtime >= 1.8 * met_static);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_nearer_deadline_goes_first),
      cmocka_unit_test(the_shorter_request_goes_first_unless_the_other_tenant_was_slowed_more),
      cmocka_unit_test(a_tenant_that_is_in_time_takes_only_engines_that_it_uses_efficiently),
      cmocka_unit_test(a_small_layer_changes_the_estimate_little),
      cmocka_unit_test(the_slowdown_counts_past_requests_and_the_wait_of_the_present_one),
      cmocka_unit_test(a_hopeless_request_yields_to_one_that_can_make_it),
      cmocka_unit_test(no_request_is_saved_with_more_than_an_equal_share),
      cmocka_unit_test(a_starved_tenant_gets_an_engine_whatever_its_deadline),
      cmocka_unit_test(engines_that_make_no_one_faster_stay_vacant),
      cmocka_unit_test(tenants_keep_the_engines_that_they_hold),
      cmocka_unit_test(any_demands_give_disjoint_grants_within_the_masks),
      cmocka_unit_test(latencies_are_learnt_for_each_width_and_follow_a_change),
      cmocka_unit_test(progress_gives_throughput_and_fairness),
      cmocka_unit_test(on_16_engines_8_tenants_meet_far_more_deadlines_than_with_a_static_split)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
