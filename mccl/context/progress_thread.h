/* A context's own thread. It moves the operations for which no caller waits, acknowledges and
 * resends packets while no caller does, and runs the watchdogs. It never spins, because the program
 * is computing meanwhile and may need the core.
 *
 * Its clients are communicators. It looks only at those that have asked for it, so idle ones cost
 * nothing. Any thread may call, with or without a communicator's lock. */
#ifndef MCCL_CONTEXT_PROGRESS_THREAD_H
#define MCCL_CONTEXT_PROGRESS_THREAD_H

#include <sys/queue.h>

#include "mccl/context/wait_set.h"
#include "transport/os/clock.h"

#define CHECK_INTERVAL_NS (50 * NS_PER_MS)

/* What the thread can do for a client. */
enum duty {
  DUTY_ADVANCE, /* Move its operations on, whenever something happens. */
  DUTY_CHECK,   /* Look for a failure or a timeout, once in CHECK_INTERVAL_NS. */
  DUTY_COUNT
};

/* How soon the thread should take over. Waking it costs more than a small call does. */
enum urgency {
  URGENCY_LOW,    /* The caller will probably be back, so the thread's next tick will do. */
  URGENCY_NORMAL, /* Wake the thread, unless it has lately been woken in vain. */
  URGENCY_HIGH
};

struct duty_outcome {
  bool moved;
  bool goes_on; /* The duty is still needed. */
};

/* Its owner sets `serve`, and the rest starts as zero. */
struct progress_client {
  /* The thread calls this with no lock held. */
  struct duty_outcome (*serve)(struct progress_client *client, enum duty duty, uint64_t now_ns);
  struct duty_request {
    TAILQ_ENTRY(duty_request) list;
    struct progress_client *client;
    atomic_bool is_listed;
  } requests[DUTY_COUNT];
  bool is_removed;
};

struct progress_thread {
  struct wait_set *wait_set;
  pthread_t thread;
  bool started;

  pthread_mutex_t lock; /* for the next three fields and the clients' own */
  pthread_cond_t served;
  struct duty_list {
    TAILQ_HEAD(, duty_request) requests;
    atomic_int length;
  } duties[DUTY_COUNT];
  struct progress_client *serving;

  struct event_count wakeups;
  atomic_bool stopping;
  atomic_bool visited;      /* A caller has come by since the thread last looked. */
  atomic_bool has_deferred; /* A client waits for the next tick. */
  atomic_bool is_ticking, is_backing_off, is_on_wait_set;
};

/* The struct starts as zero. */
mcclResult_t progress_thread_start(struct progress_thread *thread, struct wait_set *wait_set);
/* Waits for the thread to end. The caller holds no lock, and has removed all clients. */
void progress_thread_stop(struct progress_thread *thread);

/* Asks for DUTY_ADVANCE. With a NULL client, it asks only that the network be looked after. */
void progress_thread_hand_over(struct progress_thread *thread, struct progress_client *client,
                               enum urgency urgency);
/* Withdraws DUTY_ADVANCE, because a caller drives the client now. */
void progress_thread_take_back(struct progress_thread *thread, struct progress_client *client);
/* Wakes the thread if any work waits for its next tick. A caller that cannot get on calls this,
 * since that work may be what its peers are waiting for. */
void progress_thread_run_deferred(struct progress_thread *thread);

/* Asks for DUTY_CHECK. */
void progress_thread_watch(struct progress_thread *thread, struct progress_client *client);

/* Once this returns, the client is never served again. The caller holds no lock. */
void progress_thread_remove(struct progress_thread *thread, struct progress_client *client);

#endif
