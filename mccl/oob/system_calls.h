/* Finds a system call that start-up needs and a seccomp filter denies. Without this, libuv would
 * abort on some of them, and others would look like a peer that never answers. Any thread may
 * call. */
#ifndef MCCL_OOB_SYSTEM_CALLS_H
#define MCCL_OOB_SYSTEM_CALLS_H

#include <mccl.h>

/* Raises mcclSystemError with the call's name. It checks the calling thread's filter. */
mcclResult_t system_calls_check(void);

#endif
