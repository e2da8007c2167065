/* Keeps threads and descriptors safe from the program's fork and exit. Any thread may call. */
#ifndef TRANSPORT_OS_FORK_GUARD_H
#define TRANSPORT_OS_FORK_GUARD_H

#include <stdbool.h>

/* While any thread holds the guard, fork and OpenSSL's teardown wait, so that a child never
 * inherits a lock that is taken. Holds nest. A holder must not sleep, nor call the program. */
void fork_guard_hold(void);
void fork_guard_release(void);
/* The last release of a thread of ours. It also frees what OpenSSL keeps for the thread. */
void fork_guard_leave_thread(void);

/* Whether OpenSSL has been torn down. It does not change during a hold. */
bool fork_guard_is_exiting(void);

/* Has `descriptor` closed in every forked child, and returns it; -1 passes through. Make the
 * descriptor and call this in one hold. On failure it is closed, and errno is set. */
int fork_guard_own(int descriptor);
/* Ends that; the second also closes it, and keeps errno. */
void fork_guard_disown(int descriptor);
void fork_guard_close(int descriptor);

#endif
