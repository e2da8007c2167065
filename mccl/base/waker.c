#include "mccl/base/waker.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include "mccl/base/error.h"
#include "transport/os/clock.h"
#include "transport/os/standard_streams.h"

mcclResult_t waker_init(struct waker *waker) {
  waker->event = ABOVE_STANDARD_STREAMS(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  return waker->event >= 0 ? mcclSuccess : error_from_errno("make an event descriptor");
}

void waker_free(struct waker *waker) { close(waker->event); }

void waker_wake(struct waker *waker) {
  waker->wanted = true;
  if (atomic_exchange(&waker->asleep, false)) eventfd_write(waker->event, 1);
}

bool waker_take(struct waker *waker) { return atomic_exchange(&waker->wanted, false); }

void waker_sleep(struct waker *waker, struct pollfd *fds, int count, uint64_t deadline_ns) {
  uint64_t now_ns = clock_now_ns();
  if (deadline_ns <= now_ns) return;
  struct timespec span = clock_timespec(deadline_ns - now_ns);
  fds[0] = (struct pollfd){waker->event, POLLIN, 0};
  waker->asleep = true;
  if (!waker->wanted) ppoll(fds, (nfds_t)count, deadline_ns == NEVER_NS ? NULL : &span, NULL);
  waker->asleep = false;
  eventfd_t events;
  if (fds[0].revents) eventfd_read(waker->event, &events);
}
