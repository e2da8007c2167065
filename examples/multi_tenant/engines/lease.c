#include "engines/lease.h"

static const double LONGEST_WAIT_SECONDS = 1e6;

/* Leaves `claimed` with `count` engines, or with none. */
static mcclResult_t claim_all(struct table *table, int count, struct engine_set *claimed) {
  /* Count the free engines first, since claiming some and then releasing them would wake the other
   * waiters for nothing. */
  struct engine_set vacant = {0};
  int found = 0;
  for (int engine = set_next(&table->usable, 0); engine != NO_ENGINE && found < count;
       engine = set_next(&table->usable, engine + 1)) {
    if (table->file->owners[engine] != VACANT) continue;
    set_add(&vacant, engine);
    found++;
  }
  *claimed = (struct engine_set){0};
  if (found < count) return mcclInProgress;
  for_each_engine(engine, &vacant) {
    if (table_claim(table, engine)) set_add(claimed, engine);
  }
  if (set_count(claimed) == count) return mcclSuccess;
  for_each_engine(engine, claimed) {
    mcclResult_t result = table_release(table, engine);
    if (result != mcclSuccess) return result;
  }
  return mcclInProgress;
}

static mcclResult_t wait_and_claim(struct table *table, int count, double seconds,
                                   struct engine_set *claimed) {
  int64_t deadline_ns = clock_now_ns() + (int64_t)(seconds * SECOND);
  for (;;) {
    uint32_t wake_count = table_wake_count(table);
    if (seconds > 0) table_listen(table);
    mcclResult_t result = table_sweep(table);
    if (result == mcclSuccess) result = claim_all(table, count, claimed);
    if (result != mcclInProgress) return result;
    int64_t now_ns = clock_now_ns();
    if (now_ns >= deadline_ns)
      return error_set(
          mcclTimeout,
          "other tenants left fewer than %d of %d engines vacant for %g s: ask for fewer, "
          "or wait longer",
          count, set_count(&table->usable), seconds);
    table_sleep(table, wake_count,
                now_ns + SWEEP_NS < deadline_ns ? now_ns + SWEEP_NS : deadline_ns);
  }
}

mcclResult_t lease_acquire(struct leases *leases, int count, double seconds,
                           virtual_engine *engines) {
  struct table *table = leases->table;
  int usable = set_count(&table->usable);
  int held = set_count(&table->held);
  if (count < 1 || count > usable - held)
    return error_set(
        mcclInvalidArgument,
        "cannot acquire %d engines: the affinity mask and CPU quota allow %d, of which "
        "this tenant holds %d",
        count, usable, held);
  if (!(seconds >= 0 && seconds <= LONGEST_WAIT_SECONDS))
    return error_set(mcclInvalidArgument, "cannot wait for %g s: give from 0 to %g", seconds,
                     LONGEST_WAIT_SECONDS);
  struct engine_set claimed;
  mcclResult_t result = claim_all(table, count, &claimed);
  if (result == mcclInProgress) result = wait_and_claim(table, count, seconds, &claimed);
  if (result != mcclSuccess) return result;
  table->leased += count;
  for_each_engine(engine, &claimed) {
    /* The token keeps the ids of two tenants apart. */
    leases->ids[engine] = (table->token + ++leases->issued) * MAX_ENGINES + (uint64_t)engine;
    (engines++)->id = leases->ids[engine];
  }
  return mcclSuccess;
}

mcclResult_t lease_release(struct leases *leases, virtual_engine engine) {
  int physical = (int)(engine.id % MAX_ENGINES);
  if (engine.id == 0 || leases->ids[physical] != engine.id)
    return error_set(mcclInvalidUsage, "this tenant does not hold that virtual engine: it was "
                                       "released already, or never acquired");
  leases->ids[physical] = 0;
  leases->table->leased--;
  return table_release(leases->table, physical);
}
