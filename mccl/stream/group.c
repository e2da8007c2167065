#include "mccl/stream/group.h"

#include <stdlib.h>
#include <string.h>

#include "mccl/base/container_of.h"
#include "mccl/base/multimap.h"
#include "mccl/comm/comm.h"
#include "mccl/comm/driver.h"
#include "mccl/stream/overlap.h"

/* The operations that a group has recorded for one stream, which may be NULL. */
struct batch {
  struct multimap_node node; /* by stream */
  struct batch *next;
  mcclStream_t stream;
  struct command *command;
  struct operation *first, *last;
};

struct group {
  int calls;
  struct operation *first, *last; /* in the order of the calls, linked by next_in_batch */
  struct batch *first_batch, *last_batch;
  struct multimap batches;
  struct job *jobs;
  int job_count;
  struct error failure; /* the first */
};

static _Thread_local int depth;
static _Thread_local struct group open_group;

static void note_result(struct group *group, mcclResult_t result) {
  if (group->failure.code == mcclSuccess) group->failure = error_capture(result);
}

mcclResult_t group_refuse(mcclResult_t result) {
  if (depth > 0) note_result(&open_group, result);
  return result;
}

static struct batch *batch_for(struct group *group, mcclStream_t stream) {
  struct multimap_node *node = multimap_first(&group->batches, (uintptr_t)stream);
  return node ? CONTAINER_OF(node, struct batch, node) : NULL;
}

static bool has_recorded(struct group *group, mcclComm_t comm, const mcclStream_t *stream) {
  if (stream && batch_for(group, *stream)) return true;
  for (struct operation *operation = group->first; comm && operation;
       operation = operation->next_in_batch)
    if (operation->comm == comm) return true;
  for (int i = 0; comm && i < group->job_count; i++)
    if (group->jobs[i].parent == comm) return true;
  return false;
}

mcclResult_t group_check_unrecorded(mcclComm_t comm, const mcclStream_t *stream) {
  if (depth == 0 || !has_recorded(&open_group, comm, stream)) return mcclSuccess;
  return error_raise(mcclInvalidUsage,
                     "a group is still open, with calls on this %s that have not started: "
                     "call mcclGroupEnd first",
                     comm ? "communicator" : "stream");
}

static void append(struct operation **first, struct operation **last, struct operation *operation) {
  operation->next_in_batch = NULL;
  *(*last ? &(*last)->next_in_batch : first) = operation;
  *last = operation;
}

static void discard(struct operation *operation, mcclResult_t result) {
  struct error failure = error_capture(result);
  operation_clean_up(operation, result == mcclSuccess ? NULL : &failure);
  comm_unref(operation->comm);
  free(operation);
}

static mcclResult_t count_call(struct group *group) {
  if (++group->calls <= MCCL_MAX_GROUP_CALLS) return mcclSuccess;
  group->calls--;
  return error_raise(mcclInvalidUsage, "a group may hold at most %d calls: end it earlier",
                     MCCL_MAX_GROUP_CALLS);
}

static mcclResult_t record(struct group *group, struct operation *original, mcclStream_t stream) {
  mcclResult_t result = count_call(group);
  if (result != mcclSuccess) return result;
  if (!batch_for(group, stream)) {
    struct batch *batch = malloc(sizeof *batch);
    if (!batch) return error_no_memory();
    *batch = (struct batch){.stream = stream};
    multimap_add(&group->batches, &batch->node, (uintptr_t)stream);
    *(group->last_batch ? &group->last_batch->next : &group->first_batch) = batch;
    group->last_batch = batch;
  }
  struct operation *operation = malloc(sizeof *operation);
  if (!operation) return error_no_memory();
  memcpy(operation, original, sizeof *operation);
  operation->stream = stream;
  comm_ref(operation->comm);
  append(&group->first, &group->last, operation);
  return mcclSuccess;
}

/* Issues in the order of the calls, whatever their streams. After a refusal it issues none. */
static void issue_into_batches(struct group *group) {
  bool refused = group->failure.code != mcclSuccess;
  for (struct operation *next, *operation = group->first; operation; operation = next) {
    next = operation->next_in_batch;
    mcclResult_t result =
        refused ? mcclSuccess : progress_issue(&operation->comm->progress, operation);
    note_result(group, result);
    struct batch *batch = batch_for(group, operation->stream);
    if (refused || result != mcclSuccess)
      discard(operation, result);
    else
      append(&batch->first, &batch->last, operation);
  }
}

/* This thread drives one communicator at a time, and the progress threads do the rest. */
static void finish_here(struct group *group, struct operation *first) {
  for (struct operation *operation = first; operation; operation = operation->next_in_batch) {
    mcclResult_t result = progress_start(&operation->comm->progress, operation);
    if (result != mcclSuccess) {
      operation->result = result;
      operation->finished = 1;
    } else if (operation->comm != first->comm) {
      progress_launch(&operation->comm->progress, operation, URGENCY_HIGH, true);
    }
  }
  for (struct operation *next, *operation = first; operation; operation = next) {
    next = operation->next_in_batch;
    driver_wait(&operation->comm->progress,
                (struct wait_goal){&operation->finished, 0, NEVER_NS, true}, DRIVE_WAIT);
    mcclResult_t result = operation->result == mcclSuccess
                              ? mcclSuccess
                              : operation_raise(operation, &operation->comm->health);
    note_result(group, result);
    discard(operation, result);
  }
}

static mcclResult_t launch_group(struct group *group) {
  if (group->first != group->last) note_result(group, overlap_check(group->first));
  if (group->failure.code == mcclSuccess)
    note_result(group, jobs_run(group->jobs, group->job_count));
  for (int i = 0; i < group->job_count; i++) {
    free(group->jobs[i].state);
    if (group->jobs[i].parent) comm_unref(group->jobs[i].parent);
  }
  free(group->jobs);

  for (struct batch *batch = group->first_batch; batch; batch = batch->next)
    if (batch->stream && group->failure.code == mcclSuccess)
      note_result(group, stream_reserve(batch->stream, &batch->command));
  issue_into_batches(group);
  for (struct batch *batch = group->first_batch; batch; batch = batch->next)
    if (batch->command) stream_commit(batch->command, batch->first);
  struct batch *blocking = batch_for(group, NULL);
  if (blocking) finish_here(group, blocking->first);
  for (struct batch *next, *batch = group->first_batch; batch; batch = next) {
    next = batch->next;
    free(batch);
  }
  multimap_free(&group->batches);
  return group->failure.code == mcclSuccess ? mcclSuccess : error_rethrow(&group->failure);
}

/* A queued call outside a group is a group of one. */
__attribute__((noinline)) static mcclResult_t defer(struct operation *operation,
                                                    mcclStream_t stream) {
  group_start();
  mcclResult_t result = group_refuse(record(&open_group, operation, stream));
  if (result != mcclSuccess) operation_clean_up(operation, NULL);
  mcclResult_t launched = group_end();
  return result != mcclSuccess ? result : launched;
}

static bool bypasses(mcclComm_t comm) { return comm && comm->config.bypasses_groups; }

bool group_lets_run(mcclComm_t comm) { return depth == 0 || bypasses(comm); }

mcclResult_t group_refuse_on(mcclComm_t comm, mcclStream_t stream, mcclResult_t result) {
  return !stream && bypasses(comm) ? result : group_refuse(result);
}

mcclResult_t group_submit(struct operation *operation, mcclStream_t stream) {
  if (stream || (depth > 0 && (operation->is_transfer || !bypasses(operation->comm))))
    return defer(operation, stream);
  comm_ref(operation->comm);
  mcclResult_t result = driver_run(&operation->comm->progress, operation);
  comm_unref(operation->comm);
  if (result == mcclSuccess) {
    operation_clean_up(operation, NULL);
    return result;
  }
  struct error failure = error_capture(result);
  operation_clean_up(operation, &failure);
  return result;
}

mcclResult_t group_submit_job(struct job job, size_t state_bytes) {
  if (group_lets_run(job.parent)) return job.run(job.state);
  struct group *group = &open_group;
  mcclResult_t result = count_call(group);
  if (result != mcclSuccess) return group_refuse(result);
  struct job *jobs = realloc(group->jobs, ((size_t)group->job_count + 1) * sizeof *jobs);
  if (jobs) group->jobs = jobs;
  void *state = jobs ? malloc(state_bytes) : NULL;
  if (!state) return group_refuse(error_no_memory());
  job.state = memcpy(state, job.state, state_bytes);
  if (job.parent) comm_ref(job.parent);
  int place = group->job_count++;
  for (; place > 0 && jobs[place - 1].order > job.order; place--) jobs[place] = jobs[place - 1];
  jobs[place] = job;
  return mcclSuccess;
}

mcclResult_t group_submit_task(mcclStream_t stream, const struct task_type *type, void *state,
                               size_t state_bytes) {
  mcclResult_t result =
      type->overtakes_group ? mcclSuccess : group_refuse(group_check_unrecorded(NULL, &stream));
  if (result == mcclSuccess)
    result = stream ? stream_queue_task(stream, type, state, state_bytes) : type->run(state);
  bool queued = stream && result == mcclSuccess;
  if (!queued && type->end) type->end(state, NULL);
  return result;
}

void group_start(void) { depth++; }

mcclResult_t group_end(void) {
  if (depth == 0)
    return error_raise(mcclInvalidUsage, "mcclGroupEnd: this thread has not called mcclGroupStart");
  if (--depth > 0) return mcclSuccess;
  struct group group = open_group;
  open_group = (struct group){0};
  return launch_group(&group);
}
