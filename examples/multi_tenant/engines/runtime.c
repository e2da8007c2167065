#include "engines/runtime.h"

#include <math.h>

/* A waiting tenant reruns the policy this often, since grants also change as time passes or leases
 * end, and nothing wakes it for those. */
#define RECONSIDER_NS (4 * MILLISECOND)

/* Divides the engines, acts on this tenant's grant, and wakes the tenants that can now claim
 * theirs. */
static mcclResult_t rebalance(struct runtime *runtime, int64_t now_ns) {
  struct table *table = runtime->table;
  struct snapshot *snapshot = &runtime->snapshot;
  table_take_snapshot(table, now_ns, snapshot);
  policy_divide(snapshot->contenders, snapshot->count, &snapshot->pool, now_ns, runtime->grants);
  struct engine_set grant = {0};
  for (int i = 0; i < snapshot->count; i++)
    if (snapshot->slots[i] == table->slot) grant = set_both(runtime->grants[i], &table->usable);

  struct engine_set surplus = set_without(table->held, &grant);
  for_each_engine(engine, &surplus) {
    mcclResult_t result = table_release(table, engine);
    if (result != mcclSuccess) return result;
  }
  for_each_engine(engine, &grant) table_claim(table, engine);

  struct engine_set vacant = set_either(snapshot->vacant, &surplus);
  for (int i = 0; i < snapshot->count; i++) {
    struct engine_set ready = set_both(vacant, &runtime->grants[i]);
    if (snapshot->slots[i] != table->slot && set_count(&snapshot->contenders[i].held) == 0 &&
        set_count(&ready) > 0)
      table_wake(table, snapshot->slots[i]);
  }
  return mcclSuccess;
}

static mcclResult_t sweep_if_due(struct runtime *runtime, int64_t now_ns) {
  if (now_ns - runtime->swept_ns < SWEEP_NS) return mcclSuccess;
  runtime->swept_ns = now_ns;
  return table_sweep(runtime->table);
}

static bool may_start(const struct runtime *runtime) {
  struct engine_set not_stalled = set_without(runtime->table->usable, &runtime->snapshot.stalled);
  return set_count(&runtime->table->held) > 0 || set_count(&not_stalled) == 0;
}

static mcclResult_t wait_for_engines(struct runtime *runtime, const struct demand *demand,
                                     int64_t valid_ns) {
  struct table *table = runtime->table;
  for (int64_t now_ns = demand->waiting_since_ns;
       now_ns - demand->waiting_since_ns <= runtime->timeout_ns; now_ns = clock_now_ns()) {
    uint32_t wake_count = table_wake_count(table);
    table_post(table, demand, now_ns + valid_ns);
    mcclResult_t result = sweep_if_due(runtime, now_ns);
    if (result == mcclSuccess) result = rebalance(runtime, now_ns);
    if (result != mcclSuccess || may_start(runtime)) return result;
    table_sleep(table, wake_count, now_ns + RECONSIDER_NS);
  }
  return error_set(mcclTimeout,
                   "no engine came free in %g s: look for a tenant that keeps its leases",
                   (double)runtime->timeout_ns / SECOND);
}

static mcclResult_t refuse_leases(void) {
  return error_set(mcclInvalidUsage,
                   "a tenant cannot use the runtime while it has leases: release them");
}

mcclResult_t runtime_before_layer(struct runtime *runtime,
                                  const struct layer_request *layer_request) {
  if (runtime->table->leased > 0) return refuse_leases();
  if (!(layer_request->layer_work > 0 &&
        layer_request->remaining_work >= layer_request->layer_work) ||
      !isfinite(layer_request->remaining_work) || layer_request->widest < 1)
    return error_set(mcclInvalidArgument, "a layer needs some work, no more than remains of its "
                                          "request, and a width of at least 1");
  struct demand demand = {.deadline_ns = layer_request->deadline_ns,
                          .waiting_since_ns = clock_now_ns(),
                          .widest =
                              layer_request->widest < MAX_WIDTH ? layer_request->widest : MAX_WIDTH,
                          .usable = runtime->table->usable};
  struct slowdown *slowdown = &runtime->slowdown;
  if (layer_request->arrival_ns != 0) slowdown->arrival_ns = layer_request->arrival_ns;
  if (slowdown->arrival_ns == 0) slowdown->arrival_ns = demand.waiting_since_ns;
  demand_estimate(&demand, &runtime->latency, slowdown, layer_request->remaining_work);
  double layer_ns =
      (double)demand.remaining_ns[1] * layer_request->layer_work / layer_request->remaining_work;
  mcclResult_t result = wait_for_engines(runtime, &demand, (int64_t)layer_ns + STALL_NS);
  if (result != mcclSuccess) {
    table_release_all(runtime->table);
    table_withdraw(runtime->table);
  }
  return result;
}

void runtime_after_layer(struct runtime *runtime, const struct layer_request *layer_request,
                         int64_t start_ns) {
  int64_t now_ns = clock_now_ns();
  double work = layer_request->layer_work;
  int width = set_count(&runtime->table->held);
  if (width > 0) latency_learn(&runtime->latency, width, work, (double)(now_ns - start_ns));
  runtime->slowdown.work += work;
  if (layer_request->remaining_work == work) slowdown_end_request(&runtime->slowdown, now_ns);
}

mcclResult_t runtime_release(struct runtime *runtime) {
  if (runtime->table->leased > 0) return refuse_leases();
  /* In this order, a tenant that is stopped in between counts as stalled. */
  mcclResult_t result = table_release_all(runtime->table);
  table_withdraw(runtime->table);
  return result == mcclSuccess ? rebalance(runtime, clock_now_ns()) : result;
}
