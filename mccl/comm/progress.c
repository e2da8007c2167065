#include "mccl/comm/progress.h"

#include "mccl/base/container_of.h"
#include "mccl/comm/semaphore.h"
#include "mccl/kernels/types.h"

enum {
  FAST_PATH_PASSES = 30, /* They take a microsecond or two. */
  /* A queued operation of up to this size starts on the thread that queues it. */
  SMALL_BYTES = 32 << 10,
};

void progress_init(struct progress *progress, struct health *health, struct recorder *recorder,
                   struct links *links, const struct config *config) {
  progress->own_lock = FAIR_LOCK_INITIALIZER;
  progress->lock = &progress->own_lock;
  progress->health = health;
  progress->recorder = recorder;
  progress->links = links;
  progress->config = config;
  TAILQ_INIT(&progress->collectives);
  TAILQ_INIT(&progress->transfers);
  TAILQ_INIT(&progress->finished);
}

mcclResult_t progress_attach(struct progress *progress, const uint64_t *regions,
                             enum copy_mode copy_mode) {
  struct context *context = progress->context;
  const struct members *members = progress->links->members;
  autotune_init(&progress->autotune, copy_mode, context->transports.oversubscribed);
  struct link_source source = links_source(progress->links);
  mcclResult_t result =
      slice_runners_open(&progress->slices, &context->stripes, members, regions, progress->health);
  if (result == mcclSuccess)
    result = executor_init(&progress->executor, &members->topology, &members->tuning, source);
  if (result != mcclSuccess) return result;
  progress->executor.copies_cached_buffers = members->topology.hosts == 1 && copy_mode == COPY_AUTO;
  return matcher_init(&progress->matcher, members->topology.rank, members->topology.ranks,
                      members->tuning.capacity[CHANNEL_POINT_TO_POINT].message_bytes, source);
}

void progress_free(struct progress *progress) {
  executor_free(&progress->executor);
  matcher_free(&progress->matcher);
  autotune_free(&progress->autotune);
}

void progress_free_buffers(struct progress *progress) {
  executor_free_buffers(&progress->executor);
  slice_runners_free_buffers(&progress->slices);
}

static void record_start(struct progress *progress, struct operation *operation) {
  struct call_record record;
  operation_record(operation, &record);
  operation->recorded = recorder_note_start(progress->recorder, &record);
}

/* Communicators share the network, so this thread may have received packets for which another one
 * sleeps, or set a timer that is due before that one would wake. */
static void wake_sleepers(struct progress *progress) {
  if (progress->sleepers > 0 || progress->links->network)
    wait_set_notify(&progress->context->wait_set);
}

static void finish(struct progress *progress, struct operation *operation, mcclResult_t result) {
  TAILQ_REMOVE(operation->is_transfer ? &progress->transfers : &progress->collectives, operation,
               queue);
  bool has_started = operation->stage == OPERATION_STARTED;
  operation->stage = OPERATION_UNLISTED;
  if (!has_started) return; /* Its stream learns of the failure when it gets there. */
  progress->unfinished--;
  progress->urgent -= operation->is_urgent;
  /* Only the lock's holder writes this, so it needs no atomic addition. */
  atomic_store_explicit(&progress->finishes,
                        atomic_load_explicit(&progress->finishes, memory_order_relaxed) + 1,
                        memory_order_relaxed);
  operation->result = result;
  struct call_record record;
  operation_record(operation, &record);
  recorder_note_finish(progress->recorder, operation->recorded, &record,
                       operation_payload_bytes(operation),
                       result == mcclSuccess ? NULL : progress->health->failure.text);
  if (operation->on_finish) {
    operation->stage = OPERATION_UNANNOUNCED;
    TAILQ_INSERT_TAIL(&progress->finished, operation, queue);
  } else {
    atomic_store_explicit(&operation->finished, 1, memory_order_release);
  }
}

static void take_finished(struct progress *progress, struct operation *operation) {
  TAILQ_REMOVE(&progress->finished, operation, queue);
  operation->stage = OPERATION_UNLISTED;
}

static bool announce_finished(struct progress *progress) {
  struct operation *operation = TAILQ_FIRST(&progress->finished);
  if (!operation) return false;
  for (; operation; operation = TAILQ_FIRST(&progress->finished)) {
    take_finished(progress, operation);
    progress_unlock(progress);
    operation->on_finish(operation);
    progress_lock(progress);
  }
  wake_sleepers(progress);
  return true;
}

/* Autotuning must not blame a copy mode for a late peer. Until the previous rank's first message
 * arrives, it counts only the time spent moving data. */
static bool is_timed_and_unheard(const struct progress *progress) {
  return progress->autotune.timed && !progress->executor.run.previous_checked;
}

static void note_latest(struct progress *progress, const union signature *signature) {
  for (size_t i = 0; i < sizeof progress->latest / sizeof *progress->latest; i++)
    atomic_store_explicit(&progress->latest[i], signature->header.words[i], memory_order_relaxed);
}

void progress_count_finished(struct progress *progress, const union signature *signature,
                             size_t payload_bytes) {
  struct call_record record = {.kind = CALL_COLLECTIVE, .signature = *signature};
  progress->issued++;
  note_latest(progress, signature);
  recorder_note_finish(progress->recorder, recorder_note_start(progress->recorder, &record),
                       &record, payload_bytes, NULL);
}

static mcclResult_t begin_collective(struct progress *progress, struct operation *operation) {
  struct executor *executor = &progress->executor;
  struct call *call = &operation->call;
  progress->running = true;
  record_start(progress, operation);
  note_latest(progress, &call->signature);
  atomic_store_explicit(&progress->in_call, true, memory_order_relaxed);
  int slices = call->signature.count < SLICE_MIN_COUNT
                   ? 1
                   : slice_count(call, &executor->topology, progress->slices.count + 1);
  mcclResult_t result = executor_begin(executor, call, (struct slice){0, slices});
  if (result != mcclSuccess || executor->run.short_call) return result;
  if (executor_has_copy_modes(executor))
    executor_set_copy_mode(executor, autotune_begin(&progress->autotune, call, clock_now_ns));
  bool is_queued = operation->on_finish != NULL;
  return slices > 1 ? slice_runners_start(&progress->slices, executor, is_queued) : mcclSuccess;
}

static bool advance_collective(struct progress *progress) {
  struct operation *operation = TAILQ_FIRST(&progress->collectives);
  if (!operation || operation->stage != OPERATION_STARTED) return false;
  struct executor *executor = &progress->executor;
  mcclResult_t result = mcclSuccess;
  bool moved = !progress->running;
  if (!progress->running) {
    result = begin_collective(progress, operation);
  } else if (is_timed_and_unheard(progress)) {
    autotune_note(&progress->autotune, false, clock_now_ns());
  }
  if (result == mcclSuccess) result = executor_advance(executor, &moved);
  progress->collective_moves += moved;
  if (result != mcclSuccess && result != mcclInProgress) {
    health_fail(progress->health, result);
    return true;
  }
  if (executor->run.rounds_landed > 0) {
    semaphore_signal(operation->call.landed, (uint64_t)executor->run.rounds_landed);
    executor->run.rounds_landed = 0;
  }
  if (moved && is_timed_and_unheard(progress))
    autotune_note(&progress->autotune, true, clock_now_ns());
  if (result == mcclInProgress || slice_runners_are_busy(&progress->slices)) return moved;
  progress->running = false;
  if (progress->autotune.timed) autotune_end(&progress->autotune, clock_now_ns());
  atomic_store_explicit(&progress->in_call, false, memory_order_relaxed);
  finish(progress, operation, mcclSuccess);
  return true;
}

static bool advance_transfers(struct progress *progress) {
  bool moved = false;
  mcclResult_t result = matcher_advance(&progress->matcher, &moved);
  for (struct transfer *transfer; (transfer = TAILQ_FIRST(&progress->matcher.finished));) {
    TAILQ_REMOVE(&progress->matcher.finished, transfer, queue);
    if (transfer->status) {
      transfer->status->source = transfer->peer;
      transfer->status->tag = transfer->tag;
      transfer->status->count = transfer->bytes >> __builtin_ctzll(type_bytes(transfer->type));
    }
    finish(progress, CONTAINER_OF(transfer, struct operation, transfer), mcclSuccess);
    moved = true;
  }
  if (result != mcclSuccess) health_fail(progress->health, result);
  return moved || result != mcclSuccess;
}

static bool end_everything(struct progress *progress) {
  bool any = !TAILQ_EMPTY(&progress->collectives) || !TAILQ_EMPTY(&progress->transfers);
  executor_abandon(&progress->executor);
  slice_runners_abandon(&progress->slices);
  if (!TAILQ_EMPTY(&progress->transfers)) matcher_abandon(&progress->matcher);
  struct operation *operation;
  while ((operation = TAILQ_FIRST(&progress->collectives)))
    finish(progress, operation, progress->health->failure.code);
  while ((operation = TAILQ_FIRST(&progress->transfers)))
    finish(progress, operation, progress->health->failure.code);
  if (any && !progress->health->closed)
    recorder_publish(progress->recorder,
                     &(struct status_snapshot){.failure = &progress->health->failure});
  return any;
}

bool progress_has_work(const struct progress *progress) {
  const struct operation *first = TAILQ_FIRST(&progress->collectives);
  return (first && first->stage == OPERATION_STARTED) || !TAILQ_EMPTY(&progress->transfers) ||
         !TAILQ_EMPTY(&progress->finished);
}

static enum movement move_operations_and_packets(struct progress *progress) {
  bool moved = advance_collective(progress);
  if (!TAILQ_EMPTY(&progress->transfers)) moved |= advance_transfers(progress);
  struct links *links = progress->links;
  links_flush_local(links);
  bool polled = false;
  if (links->network) {
    /* Send before looking for packets, and do not look once the work is done. */
    if (moved) links->remote->ops->flush(links->remote);
    if (!moved || progress_has_work(progress)) polled = transport_poll(links->network);
  }
  const struct error_text *failure = moved ? NULL : links_failure(links);
  if (failure) health_fail(progress->health, error_raise(mcclSystemError, "%s", failure->text));
  return moved ? MOVED_OPERATIONS : polled ? MOVED_PACKETS : MOVED_NOTHING;
}

static void forget_unfinished_wait(struct progress *progress) {
  if (progress->unfinished_wait.now_ns != 0) progress->unfinished_wait = (struct waiter){0};
}

static enum movement move(struct progress *progress) {
  enum movement movement = MOVED_NOTHING;
  if (!health_has_failed(progress->health))
    movement = move_operations_and_packets(progress);
  else if (end_everything(progress))
    movement = MOVED_OPERATIONS;
  if (movement == MOVED_OPERATIONS) forget_unfinished_wait(progress);
  if (movement != MOVED_NOTHING) wake_sleepers(progress);
  return movement;
}

enum movement progress_pass(struct progress *progress) {
  enum movement movement = move(progress);
  return announce_finished(progress) ? MOVED_OPERATIONS : movement;
}

void progress_hand_over(struct progress *progress, enum urgency urgency) {
  struct progress_thread *thread = &progress->context->thread;
  struct transport *network = progress->links->network;
  if (progress->drivers > 0) {
    wake_sleepers(progress);
    return;
  }
  /* An operation that cannot move yet can still time out. */
  if (progress->unfinished > 0) progress_thread_watch(thread, &progress->client);
  bool has_work = progress_has_work(progress);
  if (!has_work && !network) return;
  if (!has_work) urgency = URGENCY_LOW;
  if (urgency == URGENCY_LOW &&
      (!TAILQ_EMPTY(&progress->finished) || (network && network->ops->has_backlog(network))))
    urgency = URGENCY_NORMAL;
  progress_thread_hand_over(thread, has_work ? &progress->client : NULL, urgency);
}

static bool issue(struct progress *progress, struct operation *operation) {
  if (!operation->is_transfer)
    operation->call.signature.sequence = (uint32_t)(progress->issued + 1);
  if (progress->finalized || health_has_failed(progress->health)) return false;
  progress->unfinished++;
  if (operation->is_transfer) return true;
  progress->issued++;
  operation->stage = OPERATION_ISSUED;
  TAILQ_INSERT_TAIL(&progress->collectives, operation, queue);
  return true;
}

static void start(struct progress *progress, struct operation *operation) {
  operation->stage = OPERATION_STARTED;
  forget_unfinished_wait(progress);
  if (!operation->is_transfer) return;
  TAILQ_INSERT_TAIL(&progress->transfers, operation, queue);
  record_start(progress, operation);
  mcclResult_t result = matcher_post(&progress->matcher, &operation->transfer);
  if (result != mcclSuccess) health_fail(progress->health, result);
}

/* A small call on an otherwise idle host mostly ends within a few passes, which need none of a
 * driver's bookkeeping. */
__attribute__((flatten)) static void try_fast_path(struct progress *progress) {
  for (int pass = 0; pass < FAST_PATH_PASSES && !health_has_failed(progress->health); pass++) {
    advance_collective(progress);
    if (!progress->running || !progress->executor.run.short_call) break;
    if (pass == 0 && !wait_starts_spinning()) break;
  }
  /* The flush has a fence. Right after a send, that would stall the look for the peer's message. */
  links_flush_local(progress->links);
}

bool progress_begin(struct progress *progress, struct operation *operation) {
  if (!issue(progress, operation)) return false;
  start(progress, operation);
  if (!operation->is_transfer && progress->unfinished == 1 && !progress->links->network)
    try_fast_path(progress);
  return true;
}

mcclResult_t progress_issue(struct progress *progress, struct operation *operation) {
  progress_lock(progress);
  bool issued = issue(progress, operation);
  progress_unlock(progress);
  return issued ? mcclSuccess : operation_raise(operation, progress->health);
}

mcclResult_t progress_start(struct progress *progress, struct operation *operation) {
  progress_lock(progress);
  bool failed = health_has_failed(progress->health);
  if (failed) {
    /* Others that are still listed stay for a driver, since their on_finish may need locks. */
    if (operation->stage == OPERATION_ISSUED)
      TAILQ_REMOVE(&progress->collectives, operation, queue);
    progress->unfinished--;
  } else {
    operation->is_urgent = operation_payload_bytes(operation) > SMALL_BYTES ||
                           (!operation->is_transfer && operation->call.landed);
    progress->urgent += operation->is_urgent;
    start(progress, operation);
  }
  progress_unlock(progress);
  return failed ? operation_raise(operation, progress->health) : mcclSuccess;
}

bool progress_launch(struct progress *progress, struct operation *operation, enum urgency urgency,
                     bool may_move) {
  progress_lock(progress);
  if (may_move && operation->stage == OPERATION_STARTED && progress->urgent == 0) move(progress);
  bool has_finished = operation->stage == OPERATION_UNANNOUNCED;
  if (has_finished) take_finished(progress, operation);
  progress_hand_over(progress, progress->urgent > 0 ? URGENCY_HIGH : urgency);
  progress_unlock(progress);
  return has_finished;
}

void progress_expedite(struct progress *progress) {
  progress_lock(progress);
  progress_hand_over(progress, URGENCY_HIGH);
  progress_unlock(progress);
}

void progress_drop(struct progress *progress, struct operation *operation,
                   const struct error *cause) {
  health_fail(progress->health,
              error_raise(cause->code, "rank %d dropped %s, because its stream failed: %s",
                          progress->health->rank, operation_format(operation).text, cause->text));
  progress_start(progress, operation);
}
