/* A context: one process's ports, connections, shared memory, control plane and threads. It is
 * started with one communicator, and shared by all that are split from that. Any thread may
 * call. */
#ifndef MCCL_CONTEXT_CONTEXT_H
#define MCCL_CONTEXT_CONTEXT_H

#include "mccl/context/progress_thread.h"
#include "mccl/context/stripe_set.h"
#include "mccl/control/control.h"
#include "mccl/observe/page_file.h"

struct context {
  /* These are constant after start-up. */
  int process;
  uint64_t public_id; /* the same in all processes; it reveals no key */
  bool one_machine;
  union address route, server_dialled, server_address; /* as in its membership */
  struct control *control;

  atomic_int references;
  atomic_int users; /* the communicators that are open, or being made */
  _Atomic uint64_t groups_opened;
  /* The process is exiting from a thread that holds a lock, so no link may be touched any more. */
  atomic_bool is_abandoned;

  struct signalling signalling;
  struct transports transports;
  struct wait_set wait_set;
  struct progress_thread thread;
  struct stripe_set stripes;
  struct page_file pages;
  struct settings settings;
};

/* What one process tells the other members of a new communicator, so that they can link to it. */
struct link_offer {
  int32_t process;
  uint32_t group_id;
  uint64_t regions[MAX_THREADS]; /* by stripe; those of the first member on each host are used */
};

/* A collective over `bootstrap`. The caller is the context's one user. `*out` is NULL after an
 * error. */
mcclResult_t context_start(struct context **out, struct bootstrap *bootstrap,
                           const struct membership *membership, const struct settings *settings);

/* Adds a user, with a reference. Returns false if the last user has left already. */
bool context_enter(struct context *context);
/* Removes a user, which keeps its reference. The last one ends the threads and connections, and
 * unacknowledged data has until `linger_until_ns`. The caller holds no lock. */
void context_leave(struct context *context, uint64_t linger_until_ns);
/* A reference keeps the locks, the wait set and the status pages alive past context_leave. */
void context_unref(struct context *context);

/* Whether a communicator with these settings may use this context. */
bool context_suits(const struct context *context, const struct settings *settings);

/* The rest is for users. */

/* Reserves an id and shared memory for a new communicator. */
mcclResult_t context_make_offer(struct context *context, struct link_offer *offer);
/* Gives back the shared memory of an offer that no member will use. */
void context_withdraw_offer(struct context *context, const struct link_offer *offer);

/* The sums over all stripes, but only stripe 0's fallbacks. The caller holds the network's lock. */
struct network_counters context_read_counters(struct context *context);

#endif
