/* Keeps threads and descriptors safe from the program's fork and exit. Any thread may call. */
#ifndef TRANSPORT_OS_FORK_GUARD_H
#define TRANSPORT_OS_FORK_GUARD_H

#include <stdbool.h>

/* While any thread holds the guard, fork and OpenSSL's teardown wait, so that a child never
 * inherits a locked mutex. Calls may nest. A holder must not sleep or call back into the
 * program. */
void fork_guard_hold(void);
void fork_guard_release(void);
/* A library thread calls this as its last release. It also frees OpenSSL's state for the thread. */
void fork_guard_leave_thread(void);

/* Returns whether OpenSSL has been torn down. The answer cannot change while the guard is held. */
bool fork_guard_is_exiting(void);

/* Registers `descriptor` to be closed in every forked child, and returns it, or -1 if given -1.
 * Hold the guard from creating the descriptor until this returns. On failure, it closes the
 * descriptor, sets errno and returns -1. */
int fork_guard_own(int descriptor);
/* Both unregister a descriptor. The second also closes it, and preserves errno. */
void fork_guard_disown(int descriptor);
void fork_guard_close(int descriptor);

#endif
