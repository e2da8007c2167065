/* Checks that the ranks which come to one rendezvous can work together. Any thread may call. */
#ifndef MCCL_OOB_HELLO_H
#define MCCL_OOB_HELLO_H

#include "mccl/oob/messages.h"

/* Raises an error unless a newcomer has our version, and agrees with `earlier`, which may be NULL,
 * on the number of ranks and the settings. */
mcclResult_t hello_check(const struct hello *newcomer, const struct hello *earlier);

#endif
