#include "engines/runtime.h"

#include <math.h>

/* Grants shift with time, and with leases that end, and no one rings for those. */
#define RECONSIDER_NS (4 * MILLISECOND)

/* Divides the engines, acts on this tenant's grant, and wakes those who can now claim theirs. */
static mcclResult_t settle(struct runtime *runtime, int64_t now_ns) {
  struct table *table = runtime->table;
  struct survey *survey = &runtime->survey;
  table_survey(table, now_ns, survey);
  policy_divide(survey->contenders, survey->count, &survey->pool, now_ns, runtime->grants);
  struct engine_set grant = {0};
  for (int i = 0; i < survey->count; i++)
    if (survey->seats[i] == table->seat) grant = set_both(runtime->grants[i], &table->usable);

  struct engine_set surplus = set_without(table->held, &grant);
  for_each_engine(engine, &surplus) {
    mcclResult_t result = table_release(table, engine);
    if (result != mcclSuccess) return result;
  }
  for_each_engine(engine, &grant) table_claim(table, engine);

  struct engine_set vacant = set_either(survey->vacant, &surplus);
  for (int i = 0; i < survey->count; i++) {
    struct engine_set ready = set_both(vacant, &runtime->grants[i]);
    if (survey->seats[i] != table->seat && set_count(&survey->contenders[i].held) == 0 &&
        set_count(&ready) > 0)
      table_ring(table, survey->seats[i]);
  }
  return mcclSuccess;
}

static mcclResult_t sweep_if_due(struct runtime *runtime, int64_t now_ns) {
  if (now_ns - runtime->swept_ns < SWEEP_NS) return mcclSuccess;
  runtime->swept_ns = now_ns;
  return table_sweep(runtime->table);
}

static bool may_start(const struct runtime *runtime) {
  struct engine_set moving = set_without(runtime->table->usable, &runtime->survey.stalled);
  return set_count(&runtime->table->held) > 0 || set_count(&moving) == 0;
}

static mcclResult_t wait_for_engines(struct runtime *runtime, const struct demand *demand,
                                     int64_t promise_ns) {
  struct table *table = runtime->table;
  for (int64_t now_ns = demand->waiting_since_ns;
       now_ns - demand->waiting_since_ns <= runtime->timeout_ns; now_ns = moment_now()) {
    uint32_t bell = table_bell(table);
    table_post(table, demand, now_ns + promise_ns);
    mcclResult_t result = sweep_if_due(runtime, now_ns);
    if (result == mcclSuccess) result = settle(runtime, now_ns);
    if (result != mcclSuccess || may_start(runtime)) return result;
    table_sleep(table, bell, now_ns + RECONSIDER_NS);
  }
  return fault(mcclTimeout, "no engine came free in %g s: look for a tenant that keeps its leases",
               (double)runtime->timeout_ns / SECOND);
}

static mcclResult_t refuse_leases(void) {
  return fault(mcclInvalidUsage,
               "a tenant cannot use the runtime while it has leases: release them");
}

mcclResult_t runtime_before_layer(struct runtime *runtime, const struct outlook *outlook) {
  if (runtime->table->leased > 0) return refuse_leases();
  if (!(outlook->layer_work > 0 && outlook->remaining_work >= outlook->layer_work) ||
      !isfinite(outlook->remaining_work) || outlook->widest < 1)
    return fault(mcclInvalidArgument, "a layer needs some work, no more than remains of its "
                                      "request, and a width of at least 1");
  struct demand demand = {.deadline_ns = outlook->deadline_ns,
                          .waiting_since_ns = moment_now(),
                          .widest = outlook->widest < MAX_WIDTH ? outlook->widest : MAX_WIDTH,
                          .usable = runtime->table->usable};
  demand_estimate(&demand, &runtime->latency, outlook->remaining_work);
  double layer_ns = (double)demand.remaining_ns[1] * outlook->layer_work / outlook->remaining_work;
  mcclResult_t result = wait_for_engines(runtime, &demand, (int64_t)layer_ns + SILENCE_NS);
  if (result != mcclSuccess) {
    table_release_all(runtime->table);
    table_withdraw(runtime->table);
  }
  return result;
}

void runtime_after_layer(struct runtime *runtime, double layer_work, int64_t took_ns) {
  int width = set_count(&runtime->table->held);
  if (width > 0) latency_learn(&runtime->latency, width, layer_work, (double)took_ns);
}

mcclResult_t runtime_rest(struct runtime *runtime) {
  if (runtime->table->leased > 0) return refuse_leases();
  /* In this order, a tenant that is stopped in between counts as stalled. */
  mcclResult_t result = table_release_all(runtime->table);
  table_withdraw(runtime->table);
  return result == mcclSuccess ? settle(runtime, moment_now()) : result;
}
