/* Bounds every started operation. When one stands still, it asks the other ranks what they are
 * doing, and fails the communicator with the name of the rank at fault. */
#ifndef MCCL_COMM_WATCHDOG_H
#define MCCL_COMM_WATCHDOG_H

#include <pthread.h>
#include <stdatomic.h>

#include "mccl/comm/progress.h"
#include "mccl/control/control.h"
#include "transport/os/clock.h"

struct watchdog {
  struct progress *progress;
  int ranks;
  struct control_group *control; /* It is set before the first check. */

  pthread_mutex_t lock; /* for `peers` */
  struct peer_news *peers;

  uint64_t checked_ns;
  uint64_t survey_ns;   /* when it asked about an operation that has timed out; else 0 */
  uint64_t deserted_ns; /* when it saw that all other ranks had left; else 0 */
};

/* A zeroed watchdog may be freed. */
mcclResult_t watchdog_init(struct watchdog *watchdog, struct progress *progress, int ranks);
void watchdog_free(struct watchdog *watchdog);

/* The control plane's hooks for this communicator. */
struct control_hooks watchdog_hooks(struct watchdog *watchdog);

/* Brings the status page up to date. Needs the communicator's lock. */
void watchdog_publish_status(struct watchdog *watchdog);

/* Call it with the communicator's lock, once in CHECK_INTERVAL_NS while operations are unfinished.
 */
void watchdog_check(struct watchdog *watchdog, uint64_t now_ns);

#endif
