/* The data plane's signals, which wait here until there is a route to their process. */
#ifndef MCCL_CONTROL_SIGNALS_H
#define MCCL_CONTROL_SIGNALS_H

#include <pthread.h>
#include <sys/queue.h>

#include "mccl/control/router.h"

TAILQ_HEAD(signal_list, queued_signal);

struct signals {
  pthread_mutex_t mutex; /* no other lock is taken under it */
  struct signal_list added;
  struct signal_list waiting; /* Only the control thread uses it. */
};

void signals_init(struct signals *signals);
void signals_free(struct signals *signals);

/* Any thread may call. Without memory, the signal is dropped. */
void signals_add(struct signals *signals, int process, const void *bytes, size_t size);
/* The control thread calls this before every turn of the loop. It returns that turn's deadline. */
uint64_t signals_serve(struct signals *signals, struct router *router);

#endif
