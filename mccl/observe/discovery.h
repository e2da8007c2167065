/* Finds the status pages of this user's processes on this host, through /proc. */
#ifndef MCCL_OBSERVE_DISCOVERY_H
#define MCCL_OBSERVE_DISCOVERY_H

#include <mccl_status.h>

/* Calls `visit` for each page. Any thread may call. */
mcclResult_t discovery_visit(void (*visit)(const mcclStatus_t *status, void *context),
                             void *context);

#endif
