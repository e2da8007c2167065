#include "mccl/comm/health.h"

#include "mccl/base/log.h"
#include "transport/os/clock.h"

/* A rank that has made its last call may exit without a goodbye, as Python's workers do. The others
 * get this long to finish that call. */
static const uint64_t GRACE_NS = 100 * NS_PER_MS;

static void record(struct health *health, const struct error *error, enum health_state state,
                   bool began_here) {
  pthread_mutex_lock(&health->lock);
  if (health->state == HEALTH_GOOD) {
    health->failure = *error;
    health->fails_at_ns = clock_now_ns() + GRACE_NS;
    if (began_here) health->flood(health, error);
    if (!health->closed) log_line(LOG_LEVEL_WARN, "rank %d: %s", health->rank, error->text);
  }
  if (state > health->state) {
    health->state = state;
    health->on_change(health);
  }
  pthread_mutex_unlock(&health->lock);
}

void health_fail(struct health *health, mcclResult_t code) {
  struct error error = error_capture(code);
  record(health, &error, HEALTH_FAILED, true);
}

void health_learn_failure(struct health *health, const struct error *error) {
  record(health, error, error->code == mcclRemoteError ? HEALTH_FAILING : HEALTH_FAILED, false);
}

bool health_close(struct health *health) {
  static const struct error closed = {.code = mcclInvalidUsage,
                                      .text = "the communicator has been closed"};
  if (atomic_exchange(&health->closed, true)) return false;
  record(health, &closed, HEALTH_FAILED, false);
  return true;
}

void health_settle(struct health *health, uint64_t now_ns) {
  if (health->state == HEALTH_FAILING && now_ns >= health->fails_at_ns)
    record(health, &health->failure, HEALTH_FAILED, false);
}
