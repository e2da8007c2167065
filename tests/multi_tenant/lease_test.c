#include "tests/multi_tenant/fixture.h"

#include <math.h>

#include "program/workload.h"

TEST(a_tenant_gets_all_that_it_asks_for_or_nothing) {
  int fd = private_table();
  struct table tables[] = {join_table(fd, 3), join_table(fd, 3)};
  struct leases first = {.table = &tables[0]};
  struct leases second = {.table = &tables[1]};
  virtual_engine engines[4];
  OK(lease_acquire(&first, 2, 0, engines));
  FAILS(lease_acquire(&second, 2, 0, engines + 2), mcclTimeout, "fewer than 2 of 3");
  FAILS(lease_acquire(&second, 2, 0.03, engines + 2), mcclTimeout, "0.03 s");
  assert_int_equal(set_count(&tables[1].held), 0);
  OK(lease_release(&first, engines[0]));
  OK(lease_acquire(&second, 2, 0, engines + 2));
  table_leave(&tables[1]);
  OK(lease_acquire(&first, 2, 0, engines + 2));
}

TEST(mistakes_are_refused_and_change_nothing) {
  int fd = private_table();
  struct table tables[] = {join_table(fd, 2), join_table(fd, 2)};
  struct leases leases = {.table = &tables[0]};
  struct leases other_tenant = {.table = &tables[1]};
  virtual_engine old;
  virtual_engine engines[3];
  FAILS(lease_acquire(&leases, 3, 5, engines), mcclInvalidArgument, "allow 2");
  FAILS(lease_acquire(&leases, 0, 0, engines), mcclInvalidArgument, "0 engines");
  FAILS(lease_acquire(&leases, 1, NAN, engines), mcclInvalidArgument, "cannot wait");
  FAILS(lease_release(&leases, (virtual_engine){0}), mcclInvalidUsage, "never acquired");
  OK(lease_acquire(&leases, 1, 0, &old));
  OK(lease_release(&leases, old));
  FAILS(lease_release(&leases, old), mcclInvalidUsage, "released already");
  OK(lease_acquire(&leases, 1, 0, engines));
  FAILS(lease_release(&leases, old), mcclInvalidUsage, "released already");
  FAILS(lease_release(&other_tenant, engines[0]), mcclInvalidUsage, "does not hold");
  FAILS(lease_acquire(&leases, 2, 5, engines + 1), mcclInvalidArgument, "holds 1");
  OK(lease_release(&leases, engines[0]));
}

TEST(a_waiter_gets_an_engine_once_it_is_released) {
  int fd = private_table();
  struct table table = join_table(fd, 1);
  struct leases leases = {.table = &table};
  virtual_engine engine;
  OK(lease_acquire(&leases, 1, 0, &engine));
  pid_t child = fork_tenant();
  if (child == 0) {
    table = join_table(fd, 1);
    OK(lease_acquire(&leases, 1, TIMEOUT_SECONDS, &engine));
    raise(SIGSTOP);
  }
  for (int ms = 0; table.file->listeners == 0 && ms < 1000 * TIMEOUT_SECONDS; ms++) usleep(1000);
  OK(lease_release(&leases, engine));
  await_stop(child);
  FAILS(lease_acquire(&leases, 1, 0, &engine), mcclTimeout, "vacant");
  kill_tenant(child);
}

TEST(a_dead_tenant_loses_its_engines_at_once_though_its_child_lives) {
  int fd = private_table();
  int lifeline[2];
  assert_int_equal(pipe(lifeline), 0);
  struct table table = join_table(fd, 2);
  struct leases leases = {.table = &table};
  virtual_engine engines[2];
  pid_t child = fork_tenant();
  if (child == 0) {
    table = join_table(fd, 2);
    OK(lease_acquire(&leases, 2, 0, engines));
    close(lifeline[1]);
    if (fork() == 0) _exit((int)read(lifeline[0], engines, 1));
    raise(SIGSTOP);
  }
  await_stop(child);
  FAILS(lease_acquire(&leases, 1, 0, engines), mcclTimeout, "vacant");
  kill_tenant(child);
  OK(lease_acquire(&leases, 2, 0, engines));
  close(lifeline[1]);
}

TEST(a_full_table_is_refused_until_a_tenant_leaves) {
  int fd = private_table();
  struct table tables[MAX_TENANTS + 1];
  for (int i = 0; i < MAX_TENANTS; i++) tables[i] = join_table(fd, 1);
  FAILS(table_join(&tables[MAX_TENANTS], fd, NULL), mcclInvalidUsage, "64 tenants");
  table_leave(&tables[7]);
  OK(table_join(&tables[7], fd, NULL));
  for (int i = 0; i < MAX_TENANTS; i++) table_leave(&tables[i]);
}

enum { ENGINES = 5, WORKERS = 4, KILLS = 200 };

/* Records which worker uses each engine, independently of the table. */
struct audit {
  atomic_int users[ENGINES]; /* the number of a worker, or 0 */
  atomic_bool killed[1 + WORKERS + KILLS];
  atomic_long rounds[1 + WORKERS + KILLS];
  atomic_int clashes;
};

static _Noreturn void churn(int fd, struct audit *audit, int self) {
  struct table table = join_table(fd, ENGINES);
  struct leases leases = {.table = &table};
  for (uint64_t rng = (uint64_t)self;; audit->rounds[self]++) {
    virtual_engine engines[3];
    int count = 1 + (int)(3 * random_uniform(&rng));
    mcclResult_t result = lease_acquire(&leases, count, self % 2 ? 0.001 : 0, engines);
    if (result == mcclTimeout) continue;
    OK(result);
    for_each_engine(engine, &table.held) {
      int before = atomic_exchange(&audit->users[engine], self);
      if (before != 0 && !audit->killed[before]) audit->clashes++;
    }
    for_each_engine(engine, &table.held) {
      if (atomic_exchange(&audit->users[engine], 0) != self) audit->clashes++;
    }
    for (int i = 0; i < count; i++) OK(lease_release(&leases, engines[i]));
  }
}

static pid_t start_worker(int fd, struct audit *audit, int number) {
  pid_t child = fork_tenant();
  if (child == 0) churn(fd, audit, number);
  return child;
}

/* The workers do little but update the table, so that is where the signals find them. More workers
 * die than the table has slots, so slots must be reused. */
TEST(random_kills_and_stops_lose_no_engine_and_give_none_two_owners) {
  int fd = private_table();
  struct audit *audit = shared_memory(sizeof *audit);
  struct table table = join_table(fd, ENGINES);
  struct leases leases = {.table = &table};
  virtual_engine engines[ENGINES];
  pid_t workers[WORKERS];
  int numbers[WORKERS];
  for (int i = 0; i < WORKERS; i++) workers[i] = start_worker(fd, audit, numbers[i] = 1 + i);

  uint64_t rng = 1;
  for (int round = 0; round < KILLS; round++) {
    int i = (int)(WORKERS * random_uniform(&rng));
    for (int ms = 0; round % 4 && audit->rounds[numbers[i]] == 0; ms++) {
      assert_true(ms < 1000 * TIMEOUT_SECONDS);
      usleep(1000);
    }
    usleep((unsigned)(1000 * random_uniform(&rng)));
    if (round % 10 == 1) {
      kill(workers[i], SIGSTOP);
      await_stop(workers[i]);
      OK(lease_acquire(&leases, 1, TIMEOUT_SECONDS, engines));
      OK(lease_release(&leases, engines[0]));
    }
    audit->killed[numbers[i]] = true;
    kill_tenant(workers[i]);
    workers[i] = start_worker(fd, audit, numbers[i] = 1 + WORKERS + round);
  }
  for (int i = 0; i < WORKERS; i++) {
    audit->killed[numbers[i]] = true;
    kill_tenant(workers[i]);
  }
  assert_int_equal(audit->clashes, 0);
  OK(lease_acquire(&leases, ENGINES, 0, engines));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_tenant_gets_all_that_it_asks_for_or_nothing),
      cmocka_unit_test(mistakes_are_refused_and_change_nothing),
      cmocka_unit_test(a_waiter_gets_an_engine_once_it_is_released),
      cmocka_unit_test(a_dead_tenant_loses_its_engines_at_once_though_its_child_lives),
      cmocka_unit_test(a_full_table_is_refused_until_a_tenant_leaves),
      cmocka_unit_test(random_kills_and_stops_lose_no_engine_and_give_none_two_owners)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
