#include "tests/multi_tenant/fixture.h"

#include "engines/runtime.h"

static const struct layer_request RELAXED = {INT64_MAX, 1, 1, MAX_WIDTH, 0};

static struct runtime runtime_at(struct table *table) {
  struct runtime runtime = {.table = table, .timeout_ns = TIMEOUT_SECONDS * SECOND};
  latency_learn(&runtime.latency, 1, 1, MILLISECOND);
  return runtime;
}

/* Leaves a tenant stopped in a layer, on `width` of two engines. */
static pid_t stop_in_layer(int fd, int width) {
  pid_t child = fork_tenant();
  if (child == 0) {
    struct table table = join_table(fd, 2);
    struct runtime runtime = runtime_at(&table);
    OK(runtime_before_layer(&runtime, &(struct layer_request){0, 1, 1, width, 0}));
    assert_int_equal(set_count(&table.held), width);
    raise(SIGSTOP);
  }
  await_stop(child);
  return child;
}

TEST(a_stopped_tenant_keeps_its_engines_but_blocks_no_one) {
  for (int width = 1; width <= 2; width++) {
    int fd = private_table();
    pid_t child = stop_in_layer(fd, width);
    struct table table = join_table(fd, 2);
    struct runtime runtime = runtime_at(&table);
    OK(runtime_before_layer(&runtime, &RELAXED));
    assert_int_equal(set_count(&table.held), 2 - width);

    kill_tenant(child);
    clock_sleep_until(clock_now_ns() + SWEEP_NS);
    OK(runtime_before_layer(&runtime, &RELAXED));
    assert_int_equal(set_count(&table.held), 2);
  }
}

/* The other tenant always has a deadline that it can just meet, and never releases its engine
 * between layers. */
TEST(a_late_tenant_gets_its_turns_beside_an_urgent_one) {
  int fd = private_table();
  atomic_int *inside = shared_memory(2 * sizeof *inside);
  atomic_int *urgent_has_run = inside + 1;
  pid_t child = fork_tenant();
  struct table table = join_table(fd, 1);
  struct runtime runtime = runtime_at(&table);
  for (int turns = 0; child == 0 || turns < 5;) {
    struct layer_request layer_request = {child == 0 ? clock_now_ns() + SECOND : 0, 1, 1, 1, 0};
    OK(runtime_before_layer(&runtime, &layer_request));
    if (set_count(&table.held) == 0) continue;
    assert_int_equal(atomic_exchange(inside, 1), 0);
    usleep(500);
    if (child == 0) *urgent_has_run = 1;
    *inside = 0;
    turns += *urgent_has_run;
  }
  kill_tenant(child);
}

TEST(leased_engines_are_left_alone) {
  int fd = private_table();
  struct table tables[] = {join_table(fd, 2), join_table(fd, 2)};
  struct leases leases = {.table = &tables[0]};
  struct runtime runtime = runtime_at(&tables[1]);
  virtual_engine engine;
  OK(lease_acquire(&leases, 1, 0, &engine));
  OK(runtime_before_layer(&runtime, &RELAXED));
  assert_int_equal(set_count(&tables[1].held), 1);
  OK(runtime_release(&runtime));
  OK(lease_acquire(&leases, 1, 0, &engine));
  runtime.timeout_ns = 20 * MILLISECOND;
  FAILS(runtime_before_layer(&runtime, &RELAXED), mcclTimeout, "keeps its leases");
  runtime.table = &tables[0];
  FAILS(runtime_before_layer(&runtime, &RELAXED), mcclInvalidUsage, "has leases");
  OK(lease_release(&leases, engine));
}

TEST(a_layer_without_work_is_refused) {
  struct table table = join_table(private_table(), 1);
  struct runtime runtime = runtime_at(&table);
  FAILS(runtime_before_layer(&runtime, &(struct layer_request){0, 0, 1, 1, 0}), mcclInvalidArgument,
        "work");
  FAILS(runtime_before_layer(&runtime, &(struct layer_request){0, 2, 1, 1, 0}), mcclInvalidArgument,
        "work");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_stopped_tenant_keeps_its_engines_but_blocks_no_one),
      cmocka_unit_test(a_late_tenant_gets_its_turns_beside_an_urgent_one),
      cmocka_unit_test(leased_engines_are_left_alone),
      cmocka_unit_test(a_layer_without_work_is_refused)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
