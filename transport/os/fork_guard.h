/* Keeps threads and descriptors safe from the program's fork and exit. Any thread may call. */
#ifndef TRANSPORT_OS_FORK_GUARD_H
#define TRANSPORT_OS_FORK_GUARD_H

#include <stdbool.h>

#include "transport/os/standard_streams.h"

/* While any thread holds the guard, fork and OpenSSL's teardown wait, so that a child never
 * inherits a locked mutex. Calls may nest. A holder must not sleep or call back into the
 * program. */
void fork_guard_hold(void);
void fork_guard_release(void);
/* A library thread calls this as its last release. It also frees OpenSSL's state for the thread. */
void fork_guard_leave_thread(void);

/* Waits for the holders, and tells all later ones that OpenSSL may no longer be used. */
void fork_guard_begin_exit(void);
/* Returns whether that has happened. The answer cannot change while the guard is held. */
bool fork_guard_is_exiting(void);

/* Evaluates `call`, which makes one descriptor or gives -1, and has its value. The descriptor is
 * never a standard stream's, and is closed in every forked child. If it cannot be registered for
 * that, it is closed, errno is set, and the value is -1. */
#define fork_guard_own(call)                                                                       \
  (fork_guard_hold(), fork_guard_finish_owning(ABOVE_STANDARD_STREAMS(call)))
/* The second half of that macro. */
int fork_guard_finish_owning(int descriptor);

/* Both unregister a descriptor. The second also closes it, and preserves errno. */
void fork_guard_disown(int descriptor);
void fork_guard_close(int descriptor);

#endif
