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

/* How long a caller waits for a server to end. A cancel frees its address for the next one, while
 * a failure only has to reach the ranks that are connected. */
static const uint64_t cancel_limit_ns = NS_PER_S;
static const uint64_t fail_limit_ns = 100 * NS_PER_MS;

struct server_thread {
  LIST_ENTRY(server_thread) link;
  uint8_t name[ENDPOINT_NAME_BYTES];
  struct loop *loop;
  struct rendezvous_server *server;
  atomic_bool cancelled;
  atomic_bool must_fail; /* Once it is set, `failure` is constant. */
  struct error failure;
};

static pthread_once_t list_once = PTHREAD_ONCE_INIT;
static pthread_mutex_t list_mutex;
static pthread_cond_t list_shrank;
static LIST_HEAD(, server_thread) list;

/* A forked child has none of its parent's servers. */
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

static struct server_thread *find(const struct endpoint *endpoint) {
  struct server_thread *running;
  LIST_FOREACH(running, &list, link) {
    if (memcmp(running->name, endpoint->name, ENDPOINT_NAME_BYTES) == 0) break;
  }
  return running;
}

/* The descriptors are closed first, so that the address is free when a waiting thread wakes. */
static void free_server_thread(struct server_thread *running) {
  rendezvous_server_close(running->server);
  lock_list();
  loop_close(running->loop);
  LIST_REMOVE(running, link);
  free(running);
  pthread_cond_broadcast(&list_shrank);
  pthread_mutex_unlock(&list_mutex);
}

static void *run_server(void *argument) {
  struct server_thread *running = argument;
  fork_guard_hold();
  while (!running->cancelled && !rendezvous_server_is_over(running->server) &&
         loop_turn(running->loop, NEVER_NS))
    if (running->must_fail) rendezvous_server_fail(running->server, &running->failure);
  free_server_thread(running);
  fork_guard_leave_thread();
  return NULL;
}

mcclResult_t rendezvous_thread_start(struct rendezvous_address *rendezvous, uint64_t timeout_ns,
                                     bool *taken) {
  *taken = false;
  struct server_thread *running = calloc(1, sizeof *running);
  if (!running) return error_no_memory();
  memcpy(running->name, rendezvous->endpoint.name, ENDPOINT_NAME_BYTES);

  fork_guard_hold();
  mcclResult_t result = loop_open(&running->loop);
  if (result == mcclSuccess)
    result = rendezvous_server_open(running->loop, rendezvous, timeout_ns, &running->server, taken);
  lock_list();
  LIST_INSERT_HEAD(&list, running, link);
  pthread_mutex_unlock(&list_mutex);
  pthread_t thread;
  if (result == mcclSuccess) result = thread_start(&thread, "mccl-rendezvous", run_server, running);
  if (result == mcclSuccess) pthread_detach(thread);
  if (result != mcclSuccess) free_server_thread(running);
  fork_guard_release();
  return result;
}

void rendezvous_thread_await(const struct endpoint *endpoint, uint64_t deadline_ns) {
  lock_list();
  while (find(endpoint) && thread_cond_wait(&list_shrank, &list_mutex, deadline_ns)) continue;
  pthread_mutex_unlock(&list_mutex);
}

bool rendezvous_thread_runs(const struct endpoint *endpoint) {
  lock_list();
  bool runs = find(endpoint) != NULL;
  pthread_mutex_unlock(&list_mutex);
  return runs;
}

void rendezvous_thread_fail(const struct endpoint *endpoint, const struct error *error) {
  lock_list();
  struct server_thread *running = find(endpoint);
  if (running && !running->must_fail) {
    running->failure = *error;
    running->must_fail = true;
    loop_wake(running->loop);
  }
  pthread_mutex_unlock(&list_mutex);
  rendezvous_thread_await(endpoint, deadline_after(fail_limit_ns));
}

void rendezvous_thread_cancel(const struct endpoint *endpoint) {
  lock_list();
  struct server_thread *running = find(endpoint);
  if (running) {
    running->cancelled = true;
    loop_wake(running->loop);
  }
  pthread_mutex_unlock(&list_mutex);
  rendezvous_thread_await(endpoint, deadline_after(cancel_limit_ns));
}
