/* Bounds every started operation. When one stands still, it asks the other ranks what they are
 * doing, and fails the communicator with the name of the rank at fault. */
#ifndef MCCL_COMM_WATCHDOG_H
#define MCCL_COMM_WATCHDOG_H

#include <pthread.h>
#include <stdatomic.h>

#include "mccl/comm/operation.h"
#include "mccl/control/control.h"
#include "transport/os/clock.h"

#define WATCHDOG_INTERVAL_NS (50 * NS_PER_MS)

struct watchdog {
  /* This rank's latest collective, which the control thread reads at any time. */
  _Atomic uint64_t latest[3];
  atomic_bool in_call;

  pthread_mutex_t lock; /* for `peers` */
  struct peer_news *peers;

  uint64_t checked_ns;
  uint64_t survey_ns;   /* when it asked about an operation that has timed out; else 0 */
  uint64_t deserted_ns; /* when it saw that all other ranks had left; else 0 */
};

/* A zeroed watchdog may be freed. */
mcclResult_t watchdog_init(struct watchdog *watchdog, int ranks);
void watchdog_free(struct watchdog *watchdog);

static inline void watchdog_note_call(struct watchdog *watchdog, const union signature *signature) {
  for (int i = 0; i < 3; i++)
    atomic_store_explicit(&watchdog->latest[i], signature->header.words[i], memory_order_relaxed);
  atomic_store_explicit(&watchdog->in_call, true, memory_order_relaxed);
}

static inline void watchdog_note_return(struct watchdog *watchdog) {
  atomic_store_explicit(&watchdog->in_call, false, memory_order_relaxed);
}

/* The control plane's hooks for this communicator. */
struct control_hooks watchdog_hooks(struct mcclComm *comm);

/* The one other rank for which a started operation waits, or -1. Needs the communicator's lock. */
int watchdog_awaited(struct mcclComm *comm, const struct operation *operation);

/* Call it with the communicator's lock, about once an interval while operations are unfinished. */
void watchdog_check(struct mcclComm *comm, uint64_t now_ns);

#endif
