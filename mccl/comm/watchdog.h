/* Bounds every started operation. When one stands still, it asks the other ranks what they are
 * doing, and fails the communicator with the name of the rank at fault. */
#ifndef MCCL_COMM_WATCHDOG_H
#define MCCL_COMM_WATCHDOG_H

#include <pthread.h>
#include <stdatomic.h>

#include "mccl/comm/progress.h"
#include "mccl/control/group.h"

struct watchdog {
  struct progress *progress;
  int ranks;
  struct control_group *control; /* It is set before the first check. */

  pthread_mutex_t lock; /* for `peers` */
  struct peer_news *peers;

  uint64_t checked_ns;
  uint64_t survey_ns;   /* when it asked about an operation that has timed out; else 0 */
  uint64_t deserted_ns; /* when it saw that all other ranks had left; else 0 */

  /* An awaited rank that is running, and that this one cannot reach; else -1. Any thread may read
   * it, and it keeps its value once the communicator has failed. */
  atomic_int cut_rank;
  uint64_t cut_for_ns;
  atomic_bool is_stalled; /* Some operation stands still. */
  /* What the check that is under way has found for `cut_rank` and `is_stalled`. */
  int cut_rank_seen;
  bool stall_seen;
};

/* A zeroed watchdog may be freed. */
mcclResult_t watchdog_init(struct watchdog *watchdog, struct progress *progress, int ranks);
void watchdog_free(struct watchdog *watchdog);

/* The control plane's hooks for this communicator. */
struct control_hooks watchdog_hooks(struct watchdog *watchdog);

/* For how long an operation must stand still before a job of this size may ask the awaited rank. It
 * is short enough for the answer to come before any timeout. Any thread may call. */
uint64_t watchdog_question_delay_ns(int ranks, const struct health *health);

/* The rest needs the communicator's lock. */

/* Call it once in CHECK_INTERVAL_NS while operations are unfinished. */
void watchdog_check(struct watchdog *watchdog, uint64_t now_ns);
/* The one other rank for which a started operation waits, or -1. */
int watchdog_awaited_rank(const struct watchdog *watchdog, const struct operation *operation);

#endif
