#include "mccl/comm/slice_runners.h"

#include <stdlib.h>

#include "mccl/base/container_of.h"

/* It needs its stripe's lock. */
struct slice_runner {
  struct stripe_task task;
  struct stripe *stripe;
  struct slice_runners *all;
  struct links links;
  struct executor executor;
  uint64_t moves;
};

static struct slice_runner *lock(struct slice_runners *runners, int index) {
  struct slice_runner *runner = &runners->runners[index];
  fair_lock_acquire(&runner->stripe->lock);
  return runner;
}

static void unlock(struct slice_runner *runner) { fair_lock_release(&runner->stripe->lock); }

static bool advance(struct stripe_task *task) {
  struct slice_runner *runner = CONTAINER_OF(task, struct slice_runner, task);
  bool moved = false;
  mcclResult_t result = executor_advance(&runner->executor, &moved);
  struct link_group *remote = runner->links.remote;
  links_flush_local(&runner->links);
  if (remote && moved) remote->ops->flush(remote);
  runner->moves += moved;
  const struct error_text *failure = links_failure(&runner->links);
  if (failure && result == mcclInProgress)
    result = error_raise(mcclSystemError, "%s", failure->text);
  if (result == mcclInProgress) return moved;
  stripe_remove_task(runner->stripe, task);
  if (result != mcclSuccess) {
    health_fail(runner->all->health, result);
  } else if (--runner->all->unfinished == 0) {
    atomic_thread_fence(memory_order_seq_cst);
    wait_set_notify(runner->stripe->wait_set);
  }
  return true;
}

mcclResult_t slice_runners_open(struct slice_runners *runners, struct stripe_set *stripes,
                                const struct members *members, const uint64_t *regions,
                                struct health *health) {
  if (stripes->count == 0 || members->topology.ranks == 1) return mcclSuccess;
  runners->health = health;
  runners->runners = calloc((size_t)stripes->count, sizeof *runners->runners);
  if (!runners->runners) return error_no_memory();
  struct tuning tuning = tuning_for_stripe(&members->tuning, stripes->count + 1);
  mcclResult_t result = mcclSuccess;
  while (result == mcclSuccess && runners->count < stripes->count) {
    int index = runners->count++;
    runners->runners[index] = (struct slice_runner){
        .task.advance = advance, .stripe = stripes->stripes[index], .all = runners};
    struct slice_runner *runner = lock(runners, index);
    struct links *links = &runner->links;
    result = links_open(links, members, &tuning, runner->stripe->network, regions[index + 1]);
    unlock(runner);
    runner->task.uses_network = links->remote != NULL;
    runner->task.uses_shm = links->local != NULL;
    if (result == mcclSuccess)
      result = executor_init(&runner->executor, &members->topology, &tuning, links_source(links));
  }
  return result;
}

void slice_runners_close(struct slice_runners *runners, bool reset) {
  for (int i = 0; i < runners->count; i++) {
    struct slice_runner *runner = lock(runners, i);
    bool has_sent = runner->moves > 0;
    links_close(&runner->links, reset);
    if (has_sent) stripe_wake(runner->stripe);
    unlock(runner);
    executor_free(&runner->executor);
  }
  free(runners->runners);
  runners->runners = NULL;
  runners->count = 0;
}

mcclResult_t slice_runners_start(struct slice_runners *runners, const struct executor *first,
                                 bool background) {
  mcclResult_t result = mcclSuccess;
  runners->unfinished = first->run.slice.count - 1;
  for (int index = 1; index < first->run.slice.count && result == mcclSuccess; index++) {
    struct slice_runner *runner = lock(runners, index - 1);
    result = executor_begin_like(&runner->executor, first, index);
    runner->task.background = background;
    if (result == mcclSuccess) stripe_add_task(runner->stripe, &runner->task);
    unlock(runner);
  }
  return result;
}

void slice_runners_abandon(struct slice_runners *runners) {
  if (!slice_runners_are_busy(runners)) return;
  for (int i = 0; i < runners->count; i++) {
    struct slice_runner *runner = lock(runners, i);
    stripe_remove_task(runner->stripe, &runner->task);
    executor_abandon(&runner->executor);
    unlock(runner);
  }
  runners->unfinished = 0;
}

void slice_runners_free_buffers(struct slice_runners *runners) {
  for (int i = 0; i < runners->count; i++) executor_free_buffers(&runners->runners[i].executor);
}

uint64_t slice_runners_activity(struct slice_runners *runners) {
  uint64_t moves = 0;
  for (int i = 0; i < runners->count; i++) {
    struct slice_runner *runner = lock(runners, i);
    moves += runner->moves;
    unlock(runner);
  }
  return moves;
}

int slice_runners_awaited(struct slice_runners *runners) {
  int awaited = -1;
  for (int i = 0; i < runners->count && awaited < 0; i++) {
    struct slice_runner *runner = lock(runners, i);
    if (runner->task.is_listed) awaited = executor_awaited(&runner->executor);
    links_flush_local(&runner->links);
    unlock(runner);
  }
  return awaited;
}

bool slice_runners_reach(struct slice_runners *runners, int rank, struct error_text *reason) {
  bool reaches = true;
  for (int i = 0; i < runners->count && reaches; i++) {
    struct slice_runner *runner = lock(runners, i);
    reaches = !runner->task.is_listed || !runner->executor.links[rank] ||
              links_reach(&runner->links, rank, reason);
    unlock(runner);
  }
  return reaches;
}

bool slice_runners_have_backlog(struct slice_runners *runners, enum backlog least) {
  bool has_backlog = false;
  for (int i = 0; i < runners->count && !has_backlog; i++) {
    struct slice_runner *runner = lock(runners, i);
    has_backlog = links_backlog(&runner->links) >= least;
    unlock(runner);
  }
  return has_backlog;
}
