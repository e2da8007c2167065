/* Whether a communicator has failed and why, with the name and timeout that its errors quote.
 *
 * The first failure is final. Any thread may call, with or without the communicator's lock. */
#ifndef MCCL_COMM_HEALTH_H
#define MCCL_COMM_HEALTH_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "mccl/base/error.h"

enum health_state {
  HEALTH_GOOD,
  HEALTH_FAILING, /* Another rank is gone, but calls that need nothing more of it may finish. */
  HEALTH_FAILED
};

struct health {
  _Atomic enum health_state state;
  _Atomic uint64_t timeout_ns;
  _Atomic uint64_t silence_seen_ns; /* when a member's host was last found silent, or 0 */
  atomic_bool closed;

  /* These are constant after start-up. */
  int rank;
  uint64_t host_timeout_ns; /* from MCCL_HOST_TIMEOUT, or 0 */
  const char *name;         /* empty if the communicator has none */
  /* Wakes whoever has to act on a new state. It is called under `lock`. */
  void (*on_change)(struct health *health);
  /* Tells the other ranks of a failure that began here. It is called under `lock`. */
  void (*flood)(struct health *health, const struct error *error);

  pthread_mutex_t lock; /* It is never held for long. */
  /* These two are constant once the state is not HEALTH_GOOD. */
  struct error failure;
  uint64_t fails_at_ns;
};

static inline bool health_has_failed(const struct health *health) {
  return atomic_load_explicit(&health->state, memory_order_acquire) == HEALTH_FAILED;
}

/* Raises the failure if there is one, and otherwise returns mcclSuccess. */
static inline mcclResult_t health_check(const struct health *health) {
  return health_has_failed(health) ? error_rethrow(&health->failure) : mcclSuccess;
}

/* Fails the communicator on all ranks, with this thread's error message. */
void health_fail(struct health *health, mcclResult_t code);

/* Records a failure that another rank has reported. */
void health_learn_failure(struct health *health, const struct error *error);

/* Fails it on this rank alone, because this rank is leaving. Returns false if it has been closed
 * before. */
bool health_close(struct health *health);

/* Ends HEALTH_FAILING if its time has come. */
void health_settle(struct health *health, uint64_t now_ns);

#endif
