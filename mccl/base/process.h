/* What happens to communicators when their process forks or exits. Any thread may call. */
#ifndef MCCL_BASE_PROCESS_H
#define MCCL_BASE_PROCESS_H

#include <mccl.h>

#include "transport/os/clock.h"

/* How long a rank that leaves keeps resending what has not been acknowledged. */
#define LINGER_NS NS_PER_S

/* Returns this process's generation, which differs from that of each of its ancestors. */
unsigned process_enter(void);

/* Raises an error unless the `thing` of that generation was made in this process. */
mcclResult_t process_check(unsigned generation, const char *thing);

/* Communicators that are still listed at exit are closed then, with a goodbye. */
void process_add(struct mcclComm *comm);
void process_remove(struct mcclComm *comm);

#endif
