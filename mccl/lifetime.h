/* What happens to communicators when their process forks or exits. Any thread may call. */
#ifndef MCCL_LIFETIME_H
#define MCCL_LIFETIME_H

#include <mccl.h>

#include "transport/clock.h"

/* How long a rank that leaves keeps resending what has not been acknowledged. */
#define LINGER_NS NS_PER_S

/* Returns this process's generation, which differs from that of each of its ancestors. */
unsigned lifetime_enter(void);

/* Raises an error unless the `thing` of that generation was made in this process. */
mcclResult_t lifetime_check(unsigned generation, const char *thing);

/* Communicators that are still listed at exit are closed then, with a goodbye. */
void lifetime_add(struct mcclComm *comm);
void lifetime_remove(struct mcclComm *comm);

#endif
