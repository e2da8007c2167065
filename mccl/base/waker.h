/* Lets any thread wake the progress thread, without knowing anything else about it. */
#ifndef MCCL_BASE_WAKER_H
#define MCCL_BASE_WAKER_H

#include <mccl.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdbool.h>

struct waker {
  int event;
  atomic_bool wanted, asleep;
};

mcclResult_t waker_init(struct waker *waker);
void waker_free(struct waker *waker);

/* Any thread may call. It costs a system call only if the thread is asleep. */
void waker_wake(struct waker *waker);

/* Whether waker_wake has been called since the last time that this was asked. */
bool waker_take(struct waker *waker);

/* Sleeps until a wake-up, an event on `fds` or the deadline. It uses `fds[0]` for itself. */
void waker_sleep(struct waker *waker, struct pollfd *fds, int count, uint64_t deadline_ns);

#endif
