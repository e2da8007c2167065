#include "mccl/oob/loop.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <uv.h>

#include "mccl/base/error.h"
#include "mccl/base/thread.h"
#include "mccl/oob/system_calls.h"
#include "transport/os/clock.h"
#include "transport/os/fork_guard.h"

enum {
  LIBUV_DESCRIPTORS = 6, /* four for a loop, and two more for the process's first */
};

struct loop {
  uv_loop_t uv;
  uv_async_t waker;
  uv_timer_t turn_limit;
  int status; /* of opening it */
  bool closing;
};

struct poller {
  uv_poll_t poll;
  int socket, events;
  void (*on_ready)(void *, bool);
  void *context;
};

struct loop_timer {
  uv_timer_t uv;
  void (*on_expiry)(void *);
  void *context;
};

uint64_t deadline_after(uint64_t span_ns) {
  uint64_t now_ns = clock_now_ns();
  return span_ns > NEVER_NS - now_ns ? NEVER_NS : now_ns + span_ns;
}

static mcclResult_t call_on_own_thread(void *(*run)(void *), void *argument) {
  pthread_t thread;
  mcclResult_t result = thread_start(&thread, "mccl-loop", run, argument);
  if (result == mcclSuccess) pthread_join(thread, NULL);
  return result;
}

/* libuv aborts if its first loop finds too few descriptors, so count them first. */
static int init_without_abort(uv_loop_t *uv) {
  int probes[LIBUV_DESCRIPTORS];
  int count = 0;
  standard_streams_reserve();
  while (count < LIBUV_DESCRIPTORS && (probes[count] = eventfd(0, EFD_CLOEXEC)) >= 0) count++;
  int status = count == LIBUV_DESCRIPTORS ? 0 : -errno;
  while (count > 0) close(probes[--count]);
  if (status == 0) status = uv_loop_init(uv);
  standard_streams_release();
  return status;
}

static void set_inner_descriptors_owned(const uv_loop_t *uv, bool owned) {
  const int inner[] = {uv_backend_fd(uv), uv->async_io_watcher.fd, uv->signal_pipefd[0],
                       uv->signal_pipefd[1]};
  for (size_t i = 0; i < sizeof inner / sizeof *inner; i++) {
    if (owned) fork_guard_own(inner[i]);
    if (!owned) fork_guard_disown(inner[i]);
  }
}

static void *open_libuv_loop(void *argument) {
  struct loop *loop = argument;
  loop->status = init_without_abort(&loop->uv);
  return NULL;
}

mcclResult_t loop_open(struct loop **loop) {
  if (system_calls_check() != mcclSuccess) return mcclSystemError;
  struct loop *made = calloc(1, sizeof *made);
  if (!made) return error_no_memory();
  mcclResult_t result = call_on_own_thread(open_libuv_loop, made);
  if (result == mcclSuccess && made->status != 0) {
    errno = -made->status;
    result = error_from_errno("make an event loop");
  }
  if (result != mcclSuccess) {
    free(made);
    return result;
  }
  /* Neither can fail on a loop that is open. */
  uv_async_init(&made->uv, &made->waker, NULL);
  uv_timer_init(&made->uv, &made->turn_limit);
  set_inner_descriptors_owned(&made->uv, true);
  *loop = made;
  return mcclSuccess;
}

static void *free_closed_handles(void *argument) {
  struct loop *loop = argument;
  uv_run(&loop->uv, UV_RUN_NOWAIT);
  return NULL;
}

void loop_close(struct loop *loop) {
  if (!loop) return;
  uv_close((uv_handle_t *)&loop->waker, NULL);
  uv_close((uv_handle_t *)&loop->turn_limit, NULL);
  loop->closing = true;
  struct error before = error_capture(mcclSystemError); /* keeps the caller's message */
  if (call_on_own_thread(free_closed_handles, loop) != mcclSuccess) {
    free_closed_handles(loop);
    error_rethrow(&before);
  }
  set_inner_descriptors_owned(&loop->uv, false);
  uv_loop_close(&loop->uv);
  free(loop);
}

static void start_timer(uv_timer_t *handle, uv_timer_cb callback, uint64_t deadline_ns) {
  if (deadline_ns == NEVER_NS) {
    uv_timer_stop(handle);
    return;
  }
  uint64_t now_ns = clock_now_ns();
  uv_update_time(handle->loop);
  /* At least a millisecond: libuv would run a timer that sets itself to zero for ever. */
  uv_timer_start(handle, callback, (deadline_ns - earlier(now_ns, deadline_ns)) / NS_PER_MS + 1, 0);
}

/* libuv runs the timers that are due before it polls, and would then sleep. Stopping the loop
 * prevents that. */
static void end_turn(uv_timer_t *handle) { uv_stop(handle->loop); }

bool loop_turn(struct loop *loop, uint64_t deadline_ns) {
  if (fork_guard_is_exiting()) return false;
  bool may_sleep = deadline_ns > clock_now_ns();
  start_timer(&loop->turn_limit, end_turn, may_sleep ? deadline_ns : NEVER_NS);
  fork_guard_release();
  uv_run(&loop->uv, may_sleep ? UV_RUN_ONCE : UV_RUN_NOWAIT);
  fork_guard_hold();
  return !fork_guard_is_exiting();
}

struct run {
  struct loop *loop;
  const bool *done;
  uint64_t deadline_ns;
};

static void *run_until_done(void *argument) {
  const struct run *run = argument;
  fork_guard_hold();
  while (loop_turn(run->loop, run->deadline_ns) && !*run->done && clock_now_ns() < run->deadline_ns)
    continue;
  fork_guard_leave_thread();
  return NULL;
}

mcclResult_t loop_run(struct loop *loop, const bool *done, uint64_t deadline_ns) {
  fork_guard_release();
  mcclResult_t result = call_on_own_thread(run_until_done, &(struct run){loop, done, deadline_ns});
  fork_guard_hold();
  return fork_guard_is_exiting() ? error_raise(mcclSystemError, "the process is exiting") : result;
}

void loop_wake(struct loop *loop) { uv_async_send(&loop->waker); }

/* During loop_close, its caller holds the fork guard on this thread's behalf. Taking the guard here
 * as well would block behind a fork that is waiting for that caller. */
static void free_handle(uv_handle_t *handle) {
  bool held = ((const struct loop *)handle->loop)->closing;
  if (!held) fork_guard_hold();
  free(handle);
  if (!held) fork_guard_release();
}

static void run_poller(uv_poll_t *poll, int status, int events) {
  (void)events;
  struct poller *poller = (struct poller *)poll;
  fork_guard_hold();
  if (!fork_guard_is_exiting()) poller->on_ready(poller->context, status < 0);
  fork_guard_release();
}

struct poller *poller_open(struct loop *loop, int socket, void (*on_ready)(void *, bool),
                           void *context) {
  struct poller *poller = malloc(sizeof *poller);
  if (poller) *poller = (struct poller){.socket = socket, .on_ready = on_ready, .context = context};
  if (!poller || uv_poll_init(&loop->uv, &poller->poll, socket) != 0) {
    free(poller);
    fork_guard_close(socket);
    return NULL;
  }
  poller_want(poller, true, false);
  return poller;
}

void poller_want(struct poller *poller, bool readable, bool writable) {
  int events = (readable ? UV_READABLE : 0) | (writable ? UV_WRITABLE : 0);
  if (events != poller->events) uv_poll_start(&poller->poll, events, run_poller);
  poller->events = events;
}

void poller_close(struct poller *poller) {
  if (!poller) return;
  uv_close((uv_handle_t *)&poller->poll, free_handle);
  fork_guard_close(poller->socket);
}

static void run_timer(uv_timer_t *handle) {
  struct loop_timer *timer = (struct loop_timer *)handle;
  end_turn(handle);
  fork_guard_hold();
  if (!fork_guard_is_exiting()) timer->on_expiry(timer->context);
  fork_guard_release();
}

struct loop_timer *timer_open(struct loop *loop, void (*on_expiry)(void *), void *context) {
  struct loop_timer *timer = malloc(sizeof *timer);
  if (!timer) return NULL;
  *timer = (struct loop_timer){.on_expiry = on_expiry, .context = context};
  uv_timer_init(&loop->uv, &timer->uv);
  return timer;
}

void timer_set(struct loop_timer *timer, uint64_t deadline_ns) {
  start_timer(&timer->uv, run_timer, deadline_ns);
}

void timer_close(struct loop_timer *timer) {
  if (timer) uv_close((uv_handle_t *)&timer->uv, free_handle);
}
