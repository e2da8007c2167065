/* Joins a context's networks to its control plane, which carries their signals and accepts their
 * TCP streams. Any thread may call, and it takes no lock but its own. */
#ifndef MCCL_CONTEXT_SIGNALLING_H
#define MCCL_CONTEXT_SIGNALLING_H

#include "mccl/control/control.h"
#include "transport/net/network.h"

/* Makes a thread poll a network soon. It must not block. */
struct network_waker {
  void (*wake)(void *context); /* NULL if no thread needs that */
  void *context;
};

struct signalling {
  int process;
  uint16_t tcp_port; /* at which streams are accepted, or 0 */
  pthread_mutex_t lock;
  struct control *control;
  struct network_waker wakers[MAX_THREADS];  /* by stripe */
  struct network_inbox inboxes[MAX_THREADS]; /* by stripe */
};

void signalling_init(struct signalling *signalling, const struct membership *membership);
/* The control plane must have stopped, and the networks must have been closed. */
void signalling_free(struct signalling *signalling);

struct control_handlers signalling_handlers(struct signalling *signalling);
/* Call this once the control plane has started, and with NULL before it stops. */
void signalling_use(struct signalling *signalling, struct control *control);

struct network_owner signalling_owner(struct signalling *signalling, int stripe);
/* Once this returns, the stripe's earlier waker does not run. */
void signalling_set_waker(struct signalling *signalling, int stripe, struct network_waker waker);

#endif
