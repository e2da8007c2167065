#include "mccl/stream/stream.h"

#include <stdlib.h>
#include <string.h>

#include "mccl/base/process.h"
#include "mccl/base/thread.h"
#include "mccl/comm/comm.h"
#include "mccl/comm/driver.h"

/* A poll drives for at most this long, plus one pass. */
static const uint64_t POLL_NS = 100 * NS_PER_US;
/* A thread that polls again within this time is doing nothing else. */
static const uint64_t TIGHT_POLL_NS = NS_PER_US;
/* A thread that advances a stream moves at most this many small operations itself, so that queuing
 * and polling stay short however long the queue is. */
enum { MOVES_PER_ADVANCE = 8 };

struct command {
  STAILQ_ENTRY(command) queue;
  mcclStream_t stream;
  struct operation *batch;
  struct operation *awaited;    /* All operations before this one have finished. */
  int unfinished;               /* operations of the batch */
  const struct task_type *type; /* NULL for a batch */
  _Alignas(max_align_t) char state[];
};

/* Its lock may be held while taking a communicator's, but not the other way round. */
struct mcclStream {
  unsigned generation;
  pthread_mutex_t lock;
  struct event_count changes; /* of the first command, counted only while there are waiters */
  int waiters;
  pthread_cond_t task_due;
  STAILQ_HEAD(, command) commands;
  int depth;
  int moves_left;   /* of MOVES_PER_ADVANCE */
  bool busy;        /* The first command has started. */
  bool is_deferred; /* The first command waits for a caller, or for the progress thread's tick. */
  _Atomic uint32_t finishes; /* of operations, so far */
  atomic_bool timeout_suspended;
  struct error failure;
  bool has_worker, stopping;
  pthread_t worker;
};

static void note_result(mcclStream_t stream, mcclResult_t result) {
  if (stream->failure.code == mcclSuccess) stream->failure = error_capture(result);
}

static const struct error *failure_of(mcclStream_t stream) {
  return stream->failure.code == mcclSuccess ? NULL : &stream->failure;
}

static void retire_first(mcclStream_t stream) {
  struct command *command = STAILQ_FIRST(&stream->commands);
  STAILQ_REMOVE_HEAD(&stream->commands, queue);
  if (command->type && command->type->end) command->type->end(command->state, failure_of(stream));
  for (struct operation *next, *operation = command->batch; operation; operation = next) {
    next = operation->next_in_batch;
    operation_clean_up(operation, failure_of(stream));
    comm_unref(operation->comm);
    free(operation);
  }
  free(command);
  stream->depth--;
  stream->is_deferred = false;
  stream->busy = false;
}

static void advance(mcclStream_t stream, bool has_caller);

static void note_finish(mcclStream_t stream, struct operation *operation) {
  if (operation->result != mcclSuccess)
    note_result(stream, operation_raise(operation, &operation->comm->health));
  operation->finished = 1;
  STAILQ_FIRST(&stream->commands)->unfinished--;
}

static void on_finish(struct operation *operation) {
  mcclStream_t stream = operation->stream;
  pthread_mutex_lock(&stream->lock);
  note_finish(stream, operation);
  if (STAILQ_FIRST(&stream->commands)->unfinished == 0) {
    retire_first(stream);
    advance(stream, false);
  }
  stream->finishes++;
  pthread_mutex_unlock(&stream->lock);
}

/* A caller drives one communicator at a time, so a batch on several needs the progress thread. */
static bool is_on_one_communicator(const struct operation *batch) {
  for (const struct operation *operation = batch; operation; operation = operation->next_in_batch)
    if (operation->comm != batch->comm) return false;
  return true;
}

static void launch_batch(mcclStream_t stream, struct command *command, bool has_caller) {
  stream->is_deferred =
      (has_caller || stream->waiters > 0) && is_on_one_communicator(command->batch);
  enum urgency urgency = stream->is_deferred ? URGENCY_LOW : URGENCY_HIGH;
  for (struct operation *operation = command->batch; operation;
       operation = operation->next_in_batch) {
    if (operation->finished) continue;
    bool may_move = stream->moves_left-- > 0;
    if (progress_launch(&operation->comm->progress, operation, urgency, may_move))
      note_finish(stream, operation);
  }
}

/* Returns whether any of it is running. */
static bool start_batch(mcclStream_t stream, struct command *command, bool has_caller) {
  bool dropped = failure_of(stream) != NULL;
  command->awaited = command->batch;
  for (struct operation *operation = command->batch; operation;
       operation = operation->next_in_batch) {
    operation->stream = stream;
    operation->on_finish = on_finish;
    if (operation->is_transfer) operation->timeout_suspended = &stream->timeout_suspended;
    mcclResult_t result =
        dropped ? stream->failure.code : progress_start(&operation->comm->progress, operation);
    if (dropped) progress_drop(&operation->comm->progress, operation, &stream->failure);
    note_result(stream, result);
    if (result == mcclSuccess)
      command->unfinished++;
    else
      operation->finished = 1;
  }
  launch_batch(stream, command, has_caller);
  return command->unfinished > 0;
}

/* Returns whether it has been left to the worker. */
static bool start_task(mcclStream_t stream, struct command *command) {
  if (failure_of(stream)) return false;
  if (command->type->is_instant)
    note_result(stream, command->type->run(command->state));
  else
    pthread_cond_signal(&stream->task_due);
  return !command->type->is_instant;
}

/* `has_caller` says that a thread of the program has just queued the first command, and will
 * probably wait for it. */
static void advance(mcclStream_t stream, bool has_caller) {
  stream->moves_left = MOVES_PER_ADVANCE;
  for (struct command *command; !stream->busy && (command = STAILQ_FIRST(&stream->commands));) {
    stream->busy =
        command->type ? start_task(stream, command) : start_batch(stream, command, has_caller);
    if (!stream->busy) retire_first(stream);
  }
  if (stream->waiters > 0) event_count_signal(&stream->changes);
}

static void *work(void *argument) {
  mcclStream_t stream = argument;
  pthread_mutex_lock(&stream->lock);
  while (!stream->stopping) {
    struct command *command = STAILQ_FIRST(&stream->commands);
    if (!stream->busy || !command->type) {
      pthread_cond_wait(&stream->task_due, &stream->lock);
      continue;
    }
    pthread_mutex_unlock(&stream->lock);
    mcclResult_t result = command->type->run(command->state);
    pthread_mutex_lock(&stream->lock);
    note_result(stream, result);
    retire_first(stream);
    advance(stream, false);
  }
  pthread_mutex_unlock(&stream->lock);
  return NULL;
}

static mcclResult_t admit(mcclStream_t stream, bool needs_worker) {
  if (stream->depth >= MCCL_MAX_STREAM_DEPTH)
    return error_raise(mcclInvalidUsage,
                       "the stream already holds %d commands, which is the limit: synchronize it",
                       MCCL_MAX_STREAM_DEPTH);
  if (needs_worker && !stream->has_worker) {
    mcclResult_t result = thread_start(&stream->worker, "mccl-stream", work, stream);
    if (result != mcclSuccess) return result;
    stream->has_worker = true;
  }
  stream->depth++;
  return mcclSuccess;
}

static mcclResult_t reserve(mcclStream_t stream, const struct task_type *type, size_t state_bytes,
                            struct command **out) {
  mcclResult_t result = process_check(stream->generation, "stream");
  if (result != mcclSuccess) return result;
  struct command *command = malloc(sizeof *command + state_bytes);
  if (!command) return error_no_memory();
  *command = (struct command){.stream = stream, .type = type};
  pthread_mutex_lock(&stream->lock);
  result = admit(stream, type && !type->is_instant);
  pthread_mutex_unlock(&stream->lock);
  if (result == mcclSuccess)
    *out = command;
  else
    free(command);
  return result;
}

mcclResult_t stream_reserve(mcclStream_t stream, struct command **command) {
  return reserve(stream, NULL, 0, command);
}

void stream_commit(struct command *command, struct operation *batch) {
  mcclStream_t stream = command->stream;
  command->batch = batch;
  pthread_mutex_lock(&stream->lock);
  STAILQ_INSERT_TAIL(&stream->commands, command, queue);
  if (!stream->busy) {
    advance(stream, true);
  } else if (stream->is_deferred) {
    /* The program may wait for this command by other means than the stream, such as a semaphore. */
    stream->is_deferred = false;
    progress_expedite(&STAILQ_FIRST(&stream->commands)->batch->comm->progress);
  }
  pthread_mutex_unlock(&stream->lock);
}

mcclResult_t stream_queue_task(mcclStream_t stream, const struct task_type *type, const void *state,
                               size_t state_bytes) {
  struct command *command = NULL;
  mcclResult_t result = reserve(stream, type, state_bytes, &command);
  if (!command) return result;
  memcpy(command->state, state, state_bytes);
  stream_commit(command, NULL);
  return mcclSuccess;
}

/* Drives an operation of the first command on this thread, which spares a hand-over. */
static void drive_batch(mcclStream_t stream, struct command *command, uint64_t deadline_ns,
                        enum drive_mode mode) {
  while (command->awaited->finished) command->awaited = command->awaited->next_in_batch;
  mcclComm_t comm = command->awaited->comm;
  struct wait_goal goal = {&stream->finishes, stream->finishes, deadline_ns, false};
  comm_ref(comm);
  pthread_mutex_unlock(&stream->lock);
  driver_wait(&comm->progress, goal, mode);
  comm_unref(comm);
  pthread_mutex_lock(&stream->lock);
}

static void await_task(mcclStream_t stream, uint64_t deadline_ns) {
  uint32_t changes = event_count_read(&stream->changes);
  pthread_mutex_unlock(&stream->lock);
  wait_for_signal(&stream->changes, changes, deadline_ns, false);
  pthread_mutex_lock(&stream->lock);
}

static void wait_until_empty(mcclStream_t stream, uint64_t deadline_ns) {
  struct command *command;
  while ((command = STAILQ_FIRST(&stream->commands)) &&
         (deadline_ns == NEVER_NS || clock_now_ns() < deadline_ns)) {
    if (command->type)
      await_task(stream, deadline_ns);
    else
      drive_batch(stream, command, deadline_ns, DRIVE_WAIT);
  }
}

static void poll_once(mcclStream_t stream) {
  static _Thread_local mcclStream_t polled_stream;
  static _Thread_local uint64_t polled_ns;
  struct command *command = STAILQ_FIRST(&stream->commands);
  if (!command) return;
  uint64_t now_ns = clock_now_ns();
  bool is_tight = now_ns - polled_ns < TIGHT_POLL_NS;
  if (!command->type)
    drive_batch(stream, command, now_ns + POLL_NS, is_tight ? DRIVE_TIGHT_POLL : DRIVE_POLL);
  else if (is_tight && stream == polled_stream)
    await_task(stream, now_ns + POLL_NS);
  polled_stream = stream;
  polled_ns = STAILQ_EMPTY(&stream->commands) ? 0 : clock_now_ns();
}

mcclResult_t stream_wait(mcclStream_t stream, uint64_t deadline_ns, bool clear) {
  pthread_mutex_lock(&stream->lock);
  stream->waiters++;
  if (deadline_ns == 0)
    poll_once(stream);
  else
    wait_until_empty(stream, deadline_ns);
  stream->waiters--;
  struct command *command = STAILQ_FIRST(&stream->commands);
  mcclResult_t result = command ? mcclInProgress : stream->failure.code;
  if (!command && result != mcclSuccess) error_rethrow(&stream->failure);
  if (!command && clear) stream->failure.code = mcclSuccess;
  pthread_mutex_unlock(&stream->lock);
  return result;
}

mcclResult_t stream_check_waitable(mcclStream_t stream) {
  mcclResult_t result = process_check(stream->generation, "stream");
  if (result != mcclSuccess) return result;
  pthread_mutex_lock(&stream->lock);
  bool is_worker = stream->has_worker && pthread_equal(stream->worker, pthread_self());
  pthread_mutex_unlock(&stream->lock);
  return is_worker ? error_raise(mcclInvalidUsage, "a function cannot wait for its own stream")
                   : mcclSuccess;
}

void stream_suspend_timeout(mcclStream_t stream, bool suspended) {
  stream->timeout_suspended = suspended;
}

mcclStream_t stream_create(void) {
  struct mcclStream *made = calloc(1, sizeof *made);
  if (!made) return NULL;
  made->generation = process_generation();
  pthread_mutex_init(&made->lock, NULL);
  thread_cond_init(&made->task_due);
  STAILQ_INIT(&made->commands);
  return made;
}

void stream_destroy(mcclStream_t stream) {
  pthread_mutex_lock(&stream->lock);
  stream->stopping = true;
  pthread_cond_signal(&stream->task_due);
  pthread_mutex_unlock(&stream->lock);
  if (stream->has_worker) pthread_join(stream->worker, NULL);

  pthread_cond_destroy(&stream->task_due);
  pthread_mutex_destroy(&stream->lock);
  free(stream);
}
