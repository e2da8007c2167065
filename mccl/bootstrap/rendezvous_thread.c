#include "mccl/bootstrap/rendezvous_thread.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "mccl/base/error.h"
#include "mccl/base/thread.h"
#include "mccl/bootstrap/rendezvous_server.h"
#include "transport/os/clock.h"
#include "transport/os/fork_guard.h"

static const uint64_t cancel_limit_ns = NS_PER_S;

struct hosted {
  LIST_ENTRY(hosted) link;
  uint8_t name[ENDPOINT_NAME_BYTES];
  struct loop *loop;
  struct rendezvous_server *meeting;
  atomic_bool cancelled;
};

static pthread_once_t list_once = PTHREAD_ONCE_INIT;
static pthread_mutex_t list_mutex;
static pthread_cond_t list_shrank;
static LIST_HEAD(, hosted) list;

/* A forked child has none of its parent's meetings. */
static void empty_list(void) {
  pthread_mutex_init(&list_mutex, NULL);
  thread_cond_init(&list_shrank);
  LIST_INIT(&list);
}

static void make_list(void) {
  empty_list();
  pthread_atfork(NULL, NULL, empty_list);
}

static void lock_list(void) {
  pthread_once(&list_once, make_list);
  pthread_mutex_lock(&list_mutex);
}

static struct hosted *find(const struct endpoint *endpoint) {
  struct hosted *hosted;
  LIST_FOREACH(hosted, &list, link) {
    if (memcmp(hosted->name, endpoint->name, ENDPOINT_NAME_BYTES) == 0) break;
  }
  return hosted;
}

/* The descriptors go first, so that those who wait find them closed. */
static void retire(struct hosted *hosted) {
  rendezvous_server_close(hosted->meeting);
  lock_list();
  loop_close(hosted->loop);
  LIST_REMOVE(hosted, link);
  free(hosted);
  pthread_cond_broadcast(&list_shrank);
  pthread_mutex_unlock(&list_mutex);
}

static void *hold_meeting(void *argument) {
  struct hosted *hosted = argument;
  fork_guard_hold();
  while (!hosted->cancelled && !rendezvous_server_is_over(hosted->meeting) &&
         loop_turn(hosted->loop, NEVER_NS))
    continue;
  retire(hosted);
  fork_guard_leave_thread();
  return NULL;
}

mcclResult_t rendezvous_thread_start(struct rendezvous_address *venue, uint64_t timeout_ns,
                                     bool *taken) {
  *taken = false;
  struct hosted *hosted = calloc(1, sizeof *hosted);
  if (!hosted) return error_no_memory();
  memcpy(hosted->name, venue->endpoint.name, ENDPOINT_NAME_BYTES);

  fork_guard_hold();
  mcclResult_t result = loop_open(&hosted->loop);
  if (result == mcclSuccess)
    result = rendezvous_server_open(hosted->loop, venue, timeout_ns, &hosted->meeting, taken);
  lock_list();
  LIST_INSERT_HEAD(&list, hosted, link);
  pthread_mutex_unlock(&list_mutex);
  pthread_t thread;
  if (result == mcclSuccess) result = thread_start(&thread, "mccl-meeting", hold_meeting, hosted);
  if (result == mcclSuccess) pthread_detach(thread);
  if (result != mcclSuccess) retire(hosted);
  fork_guard_release();
  return result;
}

void rendezvous_thread_await(const struct endpoint *endpoint, uint64_t deadline_ns) {
  lock_list();
  while (find(endpoint) && thread_cond_wait(&list_shrank, &list_mutex, deadline_ns)) continue;
  pthread_mutex_unlock(&list_mutex);
}

void rendezvous_thread_cancel(const struct endpoint *endpoint) {
  lock_list();
  struct hosted *hosted = find(endpoint);
  if (hosted) {
    hosted->cancelled = true;
    loop_wake(hosted->loop);
  }
  pthread_mutex_unlock(&list_mutex);
  rendezvous_thread_await(endpoint, deadline_after(cancel_limit_ns));
}
