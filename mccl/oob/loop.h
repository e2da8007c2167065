/* A libuv loop that polls our own sockets, and runs timers on the library's clock.
 *
 * One thread at a time uses a loop and everything on it, and holds the fork guard
 * (transport/os/fork_guard.h) meanwhile. Callbacks run inside loop_turn, and may close anything but
 * the loop.
 *
 * From version 1.50, libuv gives a loop an io_uring, whose closing later interrupts a system call
 * of every thread that has used it. So no thread of the program ever opens, runs or closes the
 * libuv loop: a short-lived thread does that in its place. */
#ifndef MCCL_OOB_LOOP_H
#define MCCL_OOB_LOOP_H

#include <mccl.h>
#include <stdbool.h>

struct loop;
struct poller;
struct loop_timer;

mcclResult_t loop_open(struct loop **loop);
/* Its pollers and timers must have been closed. Like the other close functions, it accepts NULL. */
void loop_close(struct loop *loop);

/* Runs one iteration: sleeps, with the fork guard released, until something has happened or until
 * the deadline. Once the process is exiting it runs nothing, and returns false. Only the
 * library's own threads may call. */
bool loop_turn(struct loop *loop, uint64_t deadline_ns);
/* For any thread: runs at least one iteration, and more until a callback has set `*done` or until
 * the deadline. The callbacks run on another thread, while this one waits with the guard
 * released. */
mcclResult_t loop_run(struct loop *loop, const bool *done, uint64_t deadline_ns);
/* Ends the current or the next turn. Any thread may call. */
void loop_wake(struct loop *loop);

/* Calls back while `socket` is readable, and a last time, with `failed`, on an error. Takes the
 * socket, which is from fork_guard_own, even if it returns NULL. */
struct poller *poller_open(struct loop *loop, int socket, void (*on_ready)(void *, bool failed),
                           void *context);
void poller_want(struct poller *poller, bool readable, bool writable);
void poller_close(struct poller *poller);

/* NULL without memory. A timer fires once for each timer_set, and NEVER_NS cancels it. */
struct loop_timer *timer_open(struct loop *loop, void (*on_expiry)(void *), void *context);
void timer_set(struct loop_timer *timer, uint64_t deadline_ns);
void timer_close(struct loop_timer *timer);

static inline uint64_t earlier(uint64_t a_ns, uint64_t b_ns) { return a_ns < b_ns ? a_ns : b_ns; }

/* `span_ns` from now, or NEVER_NS if the clock does not go that far. */
uint64_t deadline_after(uint64_t span_ns);

#endif
