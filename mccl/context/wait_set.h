/* What the threads of one context sleep on while they wait for peers.
 *
 * All of them sleep on one event count, which peers on this host notify, and so do other threads of
 * this process. Of those that wait for the network, one is the poller: it sleeps in poll, on the
 * sockets as well. Whoever then receives or sends a packet must notify the rest. The context owns
 * the set. */
#ifndef MCCL_CONTEXT_WAIT_SET_H
#define MCCL_CONTEXT_WAIT_SET_H

#include "mccl/context/transports.h"

struct wait_set {
  struct transports *transports;
  struct event_count *events; /* in shared memory if there is any, and otherwise `own_events` */
  struct event_count own_events;
  int wake_poller; /* an eventfd, or -1 if there is no network */
  bool has_poller; /* It needs the network's lock. */
};

/* One thread's sleep. */
struct sleep {
  uint32_t count;
  bool polls;
};

/* A zeroed set may be freed. */
mcclResult_t wait_set_init(struct wait_set *set, struct transports *transports);
void wait_set_free(struct wait_set *set);

/* Wakes all sleepers, and costs nothing if there are none. The caller has passed a sequentially
 * consistent fence, or holds a lock that the sleepers take after they arm. */
void wait_set_notify(struct wait_set *set);

/* A thread arms the set, checks its condition once more, may then sleep, and always disarms.
 * `on_network` says that it holds the network's lock, which it must hold for all three calls. */
struct sleep wait_set_arm(struct wait_set *set, bool on_network);
/* Releases `lock`, unless that is NULL, for the time of the sleep. It may end early. */
void wait_set_sleep(struct wait_set *set, struct sleep sleep, struct fair_lock *lock,
                    uint64_t deadline_ns);
void wait_set_disarm(struct wait_set *set, struct sleep sleep);

#endif
