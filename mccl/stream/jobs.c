#include "mccl/stream/jobs.h"

#include <stdlib.h>

#include "mccl/base/error.h"
#include "mccl/base/thread.h"

struct runner {
  const struct job *first, *end;
  pthread_t thread;
  bool started;
  struct error outcome;
};

/* Runs a job, and then the later jobs that have the same parent. */
static void *run_in_order(void *argument) {
  struct runner *runner = argument;
  mcclComm_t parent = runner->first->parent;
  mcclResult_t result = runner->first->run(runner->first->state);
  for (const struct job *job = runner->first + 1; parent && job < runner->end; job++)
    if (job->parent == parent && result == mcclSuccess) result = job->run(job->state);
  runner->outcome = error_capture(result);
  return NULL;
}

static bool is_first_of_parent(const struct job *jobs, int index) {
  for (int i = 0; jobs[index].parent && i < index; i++)
    if (jobs[i].parent == jobs[index].parent) return false;
  return true;
}

mcclResult_t jobs_run(const struct job *jobs, int count) {
  if (count <= 0) return mcclSuccess;
  struct runner *runners = calloc((size_t)count, sizeof *runners);
  if (!runners) return error_no_memory();
  for (int i = 0; i < count; i++) {
    struct runner *runner = &runners[i];
    runner->first = &jobs[i];
    runner->end = jobs + count;
    if (i == 0 || !is_first_of_parent(jobs, i)) continue;
    mcclResult_t started = thread_start(&runner->thread, "mccl-start", run_in_order, runner);
    runner->started = started == mcclSuccess;
    if (!runner->started) runner->outcome = error_capture(started);
  }
  run_in_order(&runners[0]);

  mcclResult_t result = mcclSuccess;
  for (int i = 0; i < count; i++) {
    if (runners[i].started) pthread_join(runners[i].thread, NULL);
    if (result == mcclSuccess && runners[i].outcome.code != mcclSuccess)
      result = error_rethrow(&runners[i].outcome);
  }
  free(runners);
  return result;
}
