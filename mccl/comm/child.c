#include "mccl/comm/child.h"

#include <stdlib.h>

#include "mccl/comm/comm.h"
#include "mccl/comm/join.h"

/* What a participant sends in the first all-gather. */
struct proposal {
  int32_t color, key;
  int32_t parent_rank, index;
  int32_t has_offer; /* It is 0 if the participant has failed, or cannot share the context. */
  int32_t needs_start_up;
  uint32_t algorithm, tile_bytes;
  struct link_offer offer;
};

struct making {
  const struct participants *participants;
  const struct child_request *request;
  struct settings settings;
  struct error failure; /* this participant's own */
  struct proposal own;

  struct proposal *proposals; /* of all participants, sorted by color and then by new rank */
  struct proposal *members;   /* those of this color */
  int rank, ranks;
  int32_t *codes; /* of the participants' failures, by index */

  struct mcclComm *child;
  mcclUniqueId id; /* only on the first member of a child that needs a start-up */
};

static mcclResult_t all_gather(const struct making *making, const void *mine, void *all,
                               size_t bytes) {
  return making->participants->all_gather(making->participants, mine, all, bytes);
}

static mcclResult_t propose(struct making *making) {
  struct mcclComm *parent = making->participants->parent;
  struct proposal *own = &making->own;
  *own = (struct proposal){.color = making->request->color,
                           .key = making->request->key,
                           .parent_rank = parent->rank,
                           .index = making->participants->index};
  if (own->color == MCCL_SPLIT_NOCOLOR) return mcclSuccess;
  mcclResult_t result = settings_read(&making->settings);
  if (result != mcclSuccess) return result;
  own->algorithm = making->settings.algorithm;
  own->tile_bytes = (uint32_t)making->settings.tile_bytes;
  own->needs_start_up = !context_suits(parent->context, &making->settings);
  if (own->needs_start_up) return mcclSuccess;
  result = context_make_offer(parent->context, &own->offer);
  own->has_offer = result == mcclSuccess;
  return result;
}

static int compare_proposals(const void *a, const void *b) {
  const struct proposal *first = a, *second = b;
  if (first->color != second->color) return first->color < second->color ? -1 : 1;
  if (first->key != second->key) return first->key < second->key ? -1 : 1;
  return first->index - second->index;
}

static void find_members(struct making *making) {
  int count = making->participants->count;
  qsort(making->proposals, (size_t)count, sizeof *making->proposals, compare_proposals);
  for (int i = count - 1; i >= 0; i--) {
    struct proposal *proposal = &making->proposals[i];
    if (proposal->color != making->own.color) continue;
    making->members = proposal;
    making->ranks++;
    making->rank += compare_proposals(proposal, &making->own) < 0;
  }
}

/* Members that disagree about the tuning also go through a start-up, which tells them how. */
static bool any_needs_start_up(const struct proposal *proposals, int count) {
  for (int i = 0; i < count; i++) {
    const struct proposal *proposal = &proposals[i];
    if (proposal->needs_start_up) return true;
    if (i > 0 && proposal[-1].color == proposal->color &&
        (proposal[-1].algorithm != proposal->algorithm ||
         proposal[-1].tile_bytes != proposal->tile_bytes))
      return true;
  }
  return false;
}

static bool all_have_offers(const struct making *making) {
  for (int rank = 0; rank < making->ranks; rank++)
    if (!making->members[rank].has_offer) return false;
  return true;
}

static mcclResult_t open_child(struct making *making) {
  struct context *context = making->participants->parent->context;
  struct link_offer *offers = calloc((unsigned)making->ranks, sizeof *offers);
  if (!offers) return error_no_memory();
  for (int rank = 0; rank < making->ranks; rank++) offers[rank] = making->members[rank].offer;
  mcclResult_t result = comm_create(&making->child, &making->request->config, &making->settings);
  if (result == mcclSuccess) {
    context_enter(context);
    comm_use_context(making->child, context);
    result = comm_open(making->child, making->rank, making->ranks, offers, &making->settings);
  }
  free(offers);
  return result;
}

/* Does this participant's part, once the proposals are known. */
static mcclResult_t prepare(struct making *making, bool starts_up) {
  struct mcclComm *parent = making->participants->parent;
  if (!starts_up && all_have_offers(making)) return open_child(making);
  if (making->own.has_offer) context_withdraw_offer(parent->context, &making->own.offer);
  return starts_up && making->rank == 0 ? join_make_child_id(parent, &making->id) : mcclSuccess;
}

/* Raises this participant's own failure, or else that of the first member that has one. */
static mcclResult_t raise_failure(const struct making *making, const struct error *failures) {
  if (making->failure.code != mcclSuccess) return error_rethrow(&making->failure);
  for (int rank = 0; rank < making->ranks; rank++) {
    const struct proposal *member = &making->members[rank];
    const struct error *failure = &failures[member->index];
    if (failure->code != mcclSuccess)
      return error_raise(mcclRemoteError, "rank %d could not make the new communicator: %.*s",
                         member->parent_rank, ERROR_TEXT_BYTES - 1, failure->text);
  }
  return mcclSuccess;
}

/* The others would wait for a participant that leaves between two all-gathers. */
static mcclResult_t fail_parent_for_memory(const struct making *making) {
  mcclResult_t code = error_no_memory();
  health_fail(&making->participants->parent->health, code);
  return code;
}

/* `outcome` becomes the child's error. The result is the parent's. */
static mcclResult_t compare_outcomes(struct making *making, struct error *outcome) {
  int count = making->participants->count;
  int32_t code = making->failure.code;
  mcclResult_t result = all_gather(making, &code, making->codes, sizeof code);
  bool any_failed = false;
  for (int i = 0; i < count; i++) any_failed |= making->codes[i] != mcclSuccess;
  if (result != mcclSuccess || !any_failed) return result;

  struct error *failures = calloc((size_t)count, sizeof *failures);
  if (!failures) return fail_parent_for_memory(making);
  result = all_gather(making, &making->failure, failures, sizeof *failures);
  if (result == mcclSuccess) *outcome = error_capture(raise_failure(making, failures));
  free(failures);
  return result;
}

static mcclResult_t share_id(struct making *making) {
  size_t count = (size_t)making->participants->count;
  mcclUniqueId *ids = calloc(count, sizeof *ids);
  if (!ids) return fail_parent_for_memory(making);
  mcclResult_t result = all_gather(making, &making->id, ids, sizeof *ids);
  if (result == mcclSuccess) making->id = ids[making->members[0].index];
  keys_wipe(ids, count * sizeof *ids);
  free(ids);
  return result;
}

/* A rank that dies before it reaches the new rendezvous is noticed only by the parent. */
static mcclResult_t check_parent(void *parent) {
  return health_check(&((struct mcclComm *)parent)->health);
}

static mcclResult_t start_up(struct making *making) {
  struct join_options options = {.id = &making->id,
                                 .rank = making->rank,
                                 .ranks = making->ranks,
                                 .config = making->request->config,
                                 .waiting = {check_parent, making->participants->parent}};
  return join_comm(&making->child, &options);
}

static mcclResult_t make(struct making *making) {
  mcclResult_t result = propose(making);
  if (result != mcclSuccess) making->failure = error_capture(result);
  /* If this fails, some member may have opened the offer, so it cannot be withdrawn. */
  result = all_gather(making, &making->own, making->proposals, sizeof making->own);
  if (result != mcclSuccess) return result;
  find_members(making);
  bool starts_up = any_needs_start_up(making->members, making->ranks);
  if (making->failure.code == mcclSuccess && (result = prepare(making, starts_up)) != mcclSuccess)
    making->failure = error_capture(result);

  struct error outcome = {0};
  result = compare_outcomes(making, &outcome);
  if (result == mcclSuccess && any_needs_start_up(making->proposals, making->participants->count))
    result = share_id(making);
  if (result == mcclSuccess && outcome.code != mcclSuccess) result = error_rethrow(&outcome);
  if (result != mcclSuccess && starts_up && making->rank == 0) bootstrap_cancel_id(&making->id);
  if (result == mcclSuccess && making->child) comm_publish(making->child);
  return result == mcclSuccess && starts_up ? start_up(making) : result;
}

static mcclResult_t make_with_memory(struct making *making) {
  size_t count = (size_t)making->participants->count;
  making->proposals = calloc(count, sizeof *making->proposals);
  making->codes = calloc(count, sizeof *making->codes);
  mcclResult_t result =
      making->proposals && making->codes ? make(making) : fail_parent_for_memory(making);
  keys_wipe(&making->id, sizeof making->id);
  free(making->proposals);
  free(making->codes);
  return result;
}

mcclResult_t child_make(mcclComm_t *out, const struct participants *participants,
                        const struct child_request *request) {
  struct mcclComm *parent = participants->parent;
  struct context *context = parent->context;
  /* Another thread may abort the parent meanwhile. */
  if (!context_enter(context)) return health_check(&parent->health);
  comm_ref(parent);
  struct making making = {.participants = participants, .request = request};
  mcclResult_t result = make_with_memory(&making);
  if (result != mcclSuccess && making.child) comm_discard(making.child);
  *out = result == mcclSuccess ? making.child : NULL;
  comm_unref(parent);
  context_leave(context, 0);
  context_unref(context);
  return result;
}
