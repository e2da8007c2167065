#include "tests/multi_tenant/fixture.h"

#include <sched.h>

#include "engines/cores.h"
#include "engines/tenant.h"

enum { TILES = 13, LAYERS = 50 };

struct probe {
  struct table table;
  struct tenant tenant;
  mcclComm_t comm;
  int runs[TILES];
  atomic_int strays; /* tiles that ran on a core that the tenant did not hold */
};

static void run_tile(void *context, int tile) {
  struct probe *probe = context;
  probe->runs[tile]++;
  if (set_count(&probe->table.held) > 0 && !set_has(&probe->table.held, sched_getcpu()))
    probe->strays++;
  usleep(20);
}

static void start(struct probe *probe, int fd, const struct engine_set *usable,
                  enum placement placement) {
  memset(probe, 0, sizeof *probe);
  OK(table_join(&probe->table, fd, usable));
  OK(tenant_start(&probe->tenant, &probe->table, placement, TIMEOUT_SECONDS * SECOND));
}

static void launch(struct probe *probe, bool keep_engines) {
  struct layer layer = {
      {run_tile, probe, TILES}, clock_now_ns() + MILLISECOND, 1, 2, keep_engines, probe->comm, 0};
  OK(tenant_launch(&probe->tenant, &layer));
}

static void finish(struct probe *probe, int runs) {
  OK(tenant_synchronize(&probe->tenant));
  for (int tile = 0; tile < TILES; tile++) assert_int_equal(probe->runs[tile], runs);
  assert_int_equal(probe->strays, 0);
  tenant_stop(&probe->tenant);
  table_leave(&probe->table);
}

TEST(each_tile_runs_once_and_on_an_engine_of_its_tenant) {
  int fd = private_table();
  struct probe probes[3];
  for (int i = 0; i < 3; i++) start(&probes[i], fd, NULL, i < 2 ? BY_RUNTIME : BY_KERNEL);
  for (int i = 0; i < 3 * LAYERS; i++) launch(&probes[i % 3], i % 7 != 0 && i < 3 * (LAYERS - 1));
  for (int i = 0; i < 3; i++) finish(&probes[i], LAYERS);
}

TEST(kept_engines_outlast_a_wait_but_not_a_synchronize) {
  struct probe probe;
  start(&probe, private_table(), NULL, BY_RUNTIME);
  launch(&probe, true);
  OK(tenant_wait(&probe.tenant));
  assert_true(set_count(&probe.table.held) > 0);
  OK(tenant_synchronize(&probe.tenant));
  assert_int_equal(set_count(&probe.table.held), 0);
  finish(&probe, 1);
}

TEST(a_layer_without_a_lease_fails_and_the_tenant_goes_on) {
  struct probe probe;
  start(&probe, private_table(), NULL, BY_LEASES);
  FAILS(tenant_launch(&probe.tenant, &(struct layer){0}), mcclInvalidArgument, "one tile");
  launch(&probe, false);
  FAILS(tenant_synchronize(&probe.tenant), mcclInvalidUsage, "acquire one first");
  struct leases leases = {.table = &probe.table};
  virtual_engine engines[MAX_ENGINES];
  OK(lease_acquire(&leases, set_count(&probe.table.usable), 0, engines));
  launch(&probe, false);
  finish(&probe, 1);
}

/* A rank that kept the engine through a collective would wait for one that cannot get there. */
TEST(three_ranks_on_one_engine_run_collectives_between_layers) {
  enum { RANKS = 3 };
  struct engine_set all;
  struct engine_set one = {0};
  OK(cores_usable(&all));
  set_add(&one, set_next(&all, 0));
  int fd = private_table();
  mcclComm_t comms[RANKS];
  OK(error_from_mccl(mcclCommInitAll(comms, RANKS, NULL)));
  struct probe probes[RANKS];
  for (int rank = 0; rank < RANKS; rank++) {
    struct probe *probe = &probes[rank];
    start(probe, fd, &one, BY_RUNTIME);
    for (int layer = 0; layer < 4; layer++) {
      launch(probe, false);
      OK(error_from_mccl(mcclAllReduce(probe->runs, probe->runs, TILES, mcclInt, mcclSum,
                                       comms[rank], probe->tenant.stream)));
    }
  }
  for (int rank = 0; rank < RANKS; rank++) finish(&probes[rank], 3 + 9 + 27 + 81);
  for (int rank = 0; rank < RANKS; rank++) mcclCommDestroy(comms[rank]);
}

TEST(a_failed_layer_fails_the_collective_on_the_other_ranks) {
  mcclComm_t comms[2];
  OK(error_from_mccl(mcclCommInitAll(comms, 2, NULL)));
  struct probe probe;
  start(&probe, private_table(), NULL, BY_LEASES);
  probe.comm = comms[0];
  launch(&probe, false);
  assert_int_equal(mcclBarrier(comms[1], NULL), mcclRemoteError);
  FAILS(tenant_synchronize(&probe.tenant), mcclInvalidUsage, "acquire one first");
  finish(&probe, 0);
  for (int rank = 0; rank < 2; rank++) mcclCommAbort(comms[rank]);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_failed_layer_fails_the_collective_on_the_other_ranks),
      cmocka_unit_test(each_tile_runs_once_and_on_an_engine_of_its_tenant),
      cmocka_unit_test(kept_engines_outlast_a_wait_but_not_a_synchronize),
      cmocka_unit_test(a_layer_without_a_lease_fails_and_the_tenant_goes_on),
      cmocka_unit_test(three_ranks_on_one_engine_run_collectives_between_layers)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
