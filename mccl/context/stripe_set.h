/* The stripes of a context beyond stripe 0, which is the context's own network and runs on the
 * callers' threads. All processes have the same number of them. The context owns the set, which
 * changes only while the context starts or ends. */
#ifndef MCCL_CONTEXT_STRIPE_SET_H
#define MCCL_CONTEXT_STRIPE_SET_H

#include "mccl/context/stripe.h"

struct stripe_set {
  int count;
  struct stripe *stripes[MAX_THREADS - 1]; /* The first is stripe 1. */
};

/* A collective over `bootstrap`, on a zeroed set. Stop and close the set also if this fails. */
mcclResult_t stripe_set_open(struct stripe_set *set, struct wait_set *wait_set,
                             struct bootstrap *bootstrap, const struct membership *membership,
                             const struct settings *settings);
/* Tells the threads to end, once their data is acknowledged or at `linger_until_ns`. */
void stripe_set_stop(struct stripe_set *set, uint64_t linger_until_ns);
/* Waits for them, and frees the stripes. */
void stripe_set_close(struct stripe_set *set);

#endif
