/* A stripe: a thread with a network of its own, which runs slices of large calls. It shares no
 * socket, key or lock with the context's other threads.
 *
 * The thread holds the stripe's lock while it works. Other threads take that lock briefly, to give
 * it a task or to use its network, and may hold a communicator's lock meanwhile. */
#ifndef MCCL_CONTEXT_STRIPE_H
#define MCCL_CONTEXT_STRIPE_H

#include <sched.h>
#include <sys/queue.h>

#include "mccl/context/wait_set.h"

struct stripe_task {
  /* The thread calls this with the lock. It returns whether anything moved, and may remove its own
   * task. */
  bool (*advance)(struct stripe_task *task);
  bool uses_network, uses_shm;
  bool background; /* No caller waits for it, so the program may need the core. */
  bool is_listed;
  TAILQ_ENTRY(stripe_task) list;
};

enum stripe_sleep { STRIPE_AWAKE, STRIPE_IDLE, STRIPE_IN_POLL, STRIPE_ON_WAIT_SET };

struct stripe {
  /* These are constant. */
  struct wait_set *wait_set;
  struct network *network; /* NULL if the context has none */
  struct net_address address;
  int number;    /* of its network */
  int wake_poll; /* an eventfd, or -1 without a network */
  pthread_t thread;
  bool has_thread;

  struct fair_lock lock;
  TAILQ_HEAD(, stripe_task) tasks;
  enum stripe_sleep sleep;
  struct event_count idle_events;
  bool stopping;
  uint64_t linger_until_ns;
};

/* `options` is NULL for a stripe without a network. The caller joins the network. */
mcclResult_t stripe_open(struct stripe **out, struct wait_set *wait_set,
                         const struct network_options *options);
/* Starts the thread, on these cores unless there are none. */
mcclResult_t stripe_start(struct stripe *stripe, const cpu_set_t *cores);
/* Tells the thread to end. Its unacknowledged data has until `linger_until_ns`. It has no tasks. */
void stripe_stop(struct stripe *stripe, uint64_t linger_until_ns);
/* Waits for the thread's end, and frees. A stripe that has been started must be stopped first. */
void stripe_free(struct stripe *stripe);

/* The rest needs the lock. */

void stripe_add_task(struct stripe *stripe, struct stripe_task *task);
/* Accepts a task that is not listed. */
void stripe_remove_task(struct stripe *stripe, struct stripe_task *task);
/* Call this after using the network, which may then have something to send. */
void stripe_wake(struct stripe *stripe);

#endif
