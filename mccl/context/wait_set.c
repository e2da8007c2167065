#include "mccl/context/wait_set.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include "mccl/base/error.h"
#include "transport/os/clock.h"
#include "transport/os/standard_streams.h"

mcclResult_t wait_set_init(struct wait_set *set, struct transports *transports) {
  set->transports = transports;
  set->events = transports->shm ? shm_events(transports->shm) : &set->own_events;
  set->wake_poller = -1;
  if (!transports->network) return mcclSuccess;
  set->wake_poller = ABOVE_STANDARD_STREAMS(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  return set->wake_poller >= 0 ? mcclSuccess : error_from_errno("make an event descriptor");
}

void wait_set_free(struct wait_set *set) {
  if (set->transports && set->wake_poller >= 0) close(set->wake_poller);
}

void wait_set_notify(struct wait_set *set) {
  if (event_count_notify(set->events)) eventfd_write(set->wake_poller, 1);
}

struct sleep wait_set_arm(struct wait_set *set, bool on_network) {
  bool polls = on_network && !set->has_poller;
  if (polls) set->has_poller = true;
  return (struct sleep){event_count_arm(set->events, polls ? SLEEPS_IN_POLL : SLEEPS_ON_FUTEX),
                        polls};
}

static void sleep_in_poll(struct wait_set *set, uint32_t count, uint64_t deadline_ns) {
  enum { WAKE_POLLER, DOORBELL, SOCKETS };
  struct transports *transports = set->transports;
  struct pollfd fds[SOCKETS + TRANSPORT_MAX_DESCRIPTORS];
  fds[WAKE_POLLER] = (struct pollfd){set->wake_poller, POLLIN, 0};
  fds[DOORBELL] = (struct pollfd){transports->shm ? shm_doorbell(transports->shm) : -1, POLLIN, 0};
  uint64_t timer_ns;
  struct transport *network = network_transport(transports->network);
  int sockets = network->ops->prepare_sleep(network, fds + SOCKETS, &timer_ns);
  if (timer_ns < deadline_ns) deadline_ns = timer_ns;
  uint64_t now_ns = clock_now_ns();
  if (deadline_ns <= now_ns || event_count_read(set->events) != count) return;

  struct timespec span = clock_timespec(deadline_ns - now_ns);
  fair_lock_release(&transports->network_lock);
  ppoll(fds, (nfds_t)sockets + SOCKETS, deadline_ns == NEVER_NS ? NULL : &span, NULL);
  eventfd_t ignored;
  if (fds[WAKE_POLLER].revents) eventfd_read(set->wake_poller, &ignored);
  if (fds[DOORBELL].revents) doorbell_drain(fds[DOORBELL].fd);
  fair_lock_acquire(&transports->network_lock);
}

void wait_set_sleep(struct wait_set *set, struct sleep sleep, struct fair_lock *lock,
                    uint64_t deadline_ns) {
  if (sleep.polls) {
    sleep_in_poll(set, sleep.count, deadline_ns);
    return;
  }
  if (lock) fair_lock_release(lock);
  event_count_wait(set->events, sleep.count, deadline_ns);
  if (lock) fair_lock_acquire(lock);
}

void wait_set_disarm(struct wait_set *set, struct sleep sleep) {
  if (!sleep.polls) return;
  set->has_poller = false;
  event_count_end_poll(set->events);
  /* One of the others has to become the poller. */
  wait_set_notify(set);
}
