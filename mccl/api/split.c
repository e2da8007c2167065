/* The public calls that make communicators from the ranks of another. */
#include <stdlib.h>
#include <string.h>

#include "mccl/api/collectives.h"
#include "mccl/base/arguments.h"
#include "mccl/base/container_of.h"
#include "mccl/comm/child.h"
#include "mccl/comm/comm.h"
#include "mccl/comm/driver.h"
#include "mccl/stream/group.h"

static mcclResult_t check_parent(mcclComm_t parent, mcclComm_t *newcomm, const mcclConfig_t *config,
                                 struct child_request *request) {
  if (!newcomm) return refuse_null("newcomm");
  *newcomm = NULL;
  mcclResult_t result = comm_check(parent);
  if (result != mcclSuccess) return result;
  request->config = comm_inherited_config(parent);
  return config_read(&request->config, config);
}

/* A call of mcclCommSplit, which may be put off until the end of a group. */
struct split {
  mcclComm_t parent;
  mcclComm_t *newcomm;
  struct child_request request;
};

static mcclResult_t gather_from_all(const struct participants *participants, const void *mine,
                                    void *all, size_t bytes) {
  return collective_exchange(participants->parent, mine, all, bytes);
}

static mcclResult_t run_split(void *state) {
  struct split *split = state;
  mcclComm_t parent = split->parent;
  struct participants all = {parent, parent->rank, parent->ranks, gather_from_all};
  return error_in("mcclCommSplit", child_make(split->newcomm, &all, &split->request));
}

mcclResult_t mcclCommSplit(mcclComm_t comm, int color, int key, mcclComm_t *newcomm,
                           mcclConfig_t *config) {
  struct split split = {comm, newcomm, {.color = color, .key = key}};
  mcclResult_t result = check_parent(comm, newcomm, config, &split.request);
  if (result == mcclSuccess && color < MCCL_SPLIT_NOCOLOR)
    result = error_raise(mcclInvalidArgument,
                         "color is %d, and must be 0 or more, or MCCL_SPLIT_NOCOLOR", color);
  if (result != mcclSuccess) return group_refuse_on(comm, NULL, error_in(__func__, result));
  return group_submit_job((struct job){run_split, &split, .parent = comm}, sizeof split);
}

/* A call of mcclCommCreateGroup. Its ranks talk through the lowest of them, by sends and receives
 * whose tags are negative, and so differ from all of the program's. */
struct listed_split {
  struct split split;
  struct participants participants;
  int tag, root;
  int ranks[];
};

static mcclResult_t transfer(const struct listed_split *call, struct transfer transfer) {
  transfer.tag = -1 - call->tag;
  transfer.type = mcclUint8;
  struct operation operation = {
      .comm = call->split.parent, .is_transfer = true, .transfer = transfer};
  return driver_run(&call->split.parent->progress, &operation);
}

static mcclResult_t send_to(const struct listed_split *call, int peer, const void *data,
                            size_t bytes) {
  return transfer(
      call, (struct transfer){.sends = true, .peer = peer, .buffer = (char *)data, .bytes = bytes});
}

static mcclResult_t receive_from(const struct listed_split *call, int peer, void *data,
                                 size_t bytes) {
  return transfer(call,
                  (struct transfer){.exact = true, .peer = peer, .buffer = data, .bytes = bytes});
}

/* The root gets `bytes` from each listed rank. */
static mcclResult_t gather(const struct listed_split *call, const void *mine, char *all,
                           size_t bytes) {
  if (call->split.parent->rank != call->root) return send_to(call, call->root, mine, bytes);
  memcpy(all + (size_t)call->participants.index * bytes, mine, bytes);
  mcclResult_t result = mcclSuccess;
  for (int i = 0; i < call->participants.count && result == mcclSuccess; i++)
    if (call->ranks[i] != call->root)
      result = receive_from(call, call->ranks[i], all + (size_t)i * bytes, bytes);
  return result;
}

static mcclResult_t broadcast(const struct listed_split *call, void *data, size_t bytes) {
  if (call->split.parent->rank != call->root) return receive_from(call, call->root, data, bytes);
  mcclResult_t result = mcclSuccess;
  for (int i = 0; i < call->participants.count && result == mcclSuccess; i++)
    if (call->ranks[i] != call->root) result = send_to(call, call->ranks[i], data, bytes);
  return result;
}

static mcclResult_t gather_from_listed(const struct participants *participants, const void *mine,
                                       void *all, size_t bytes) {
  const struct listed_split *call = CONTAINER_OF(participants, struct listed_split, participants);
  mcclResult_t result = gather(call, mine, all, bytes);
  return result == mcclSuccess ? broadcast(call, all, (size_t)participants->count * bytes) : result;
}

static mcclResult_t compare_lists(const struct listed_split *call) {
  int count = call->participants.count;
  struct secret own = {{0}};
  struct secret *digests = calloc((size_t)count, sizeof *digests);
  if (!digests) return error_no_memory();
  keys_extract(&own, NULL, call->ranks, (size_t)count * sizeof *call->ranks);
  mcclResult_t result = gather(call, &own, (char *)digests, sizeof own);
  int32_t differing = -1;
  for (int i = 0; i < count; i++)
    if (memcmp(&digests[i], &own, sizeof own) != 0) differing = call->ranks[i];
  free(digests);
  if (result == mcclSuccess) result = broadcast(call, &differing, sizeof differing);
  if (result != mcclSuccess || differing < 0) return result;
  return error_raise(mcclInvalidUsage,
                     "ranks %d and %d passed different lists with tag %d: all listed ranks must "
                     "pass the same ranks in the same order",
                     call->root, differing, call->tag);
}

static mcclResult_t run_listed_split(void *state) {
  struct listed_split *call = state;
  mcclComm_t parent = call->split.parent;
  comm_ref(parent);
  mcclResult_t result = compare_lists(call);
  if (result == mcclSuccess)
    result = child_make(call->split.newcomm, &call->participants, &call->split.request);
  comm_unref(parent);
  return error_in("mcclCommCreateGroup", result);
}

static mcclResult_t read_list(struct listed_split *call, const int *ranks) {
  mcclComm_t parent = call->split.parent;
  struct rank_set listed = {0};
  call->root = parent->rank;
  for (int i = 0; i < call->participants.count; i++) {
    int rank = call->ranks[i] = ranks[i];
    if (check_rank("an entry of ranks", rank, parent->ranks) != mcclSuccess)
      return mcclInvalidArgument;
    if (rank_set_has(&listed, rank))
      return error_raise(mcclInvalidArgument, "rank %d is listed twice", rank);
    rank_set_put(&listed, rank, true);
    if (rank < call->root) call->root = rank;
    if (rank == parent->rank) call->participants.index = i;
  }
  if (rank_set_has(&listed, parent->rank)) return mcclSuccess;
  return error_raise(mcclInvalidArgument, "rank %d is not listed, and only the listed ranks call",
                     parent->rank);
}

static mcclResult_t check_list(mcclComm_t parent, const int *ranks, int count, int tag) {
  if (count < 1 || count > parent->ranks)
    return error_raise(mcclInvalidArgument, "count is %d, and must be from 1 to %d", count,
                       parent->ranks);
  if (tag < 0) return error_raise(mcclInvalidArgument, "tag is %d, and must be 0 or more", tag);
  return ranks ? mcclSuccess : refuse_null("ranks");
}

mcclResult_t mcclCommCreateGroup(mcclComm_t comm, const int *ranks, int count, int tag,
                                 mcclComm_t *newcomm, mcclConfig_t *config) {
  struct split split = {.parent = comm, .newcomm = newcomm};
  mcclResult_t result = check_parent(comm, newcomm, config, &split.request);
  if (result == mcclSuccess) result = check_list(comm, ranks, count, tag);
  if (result != mcclSuccess) return group_refuse_on(comm, NULL, error_in(__func__, result));

  size_t bytes = sizeof(struct listed_split) + (size_t)count * sizeof *ranks;
  struct listed_split *call = malloc(bytes);
  if (!call) return group_refuse_on(comm, NULL, error_in(__func__, error_no_memory()));
  *call = (struct listed_split){split, {comm, 0, count, gather_from_listed}, .tag = tag};
  result = read_list(call, ranks);
  /* In a group, all ranks make their splits first, and then these calls in the order of the tags.
   * Otherwise ranks whose lists overlap could wait for each other in a circle. */
  struct job job = {run_listed_split, call, comm, .order = (unsigned)tag + 1};
  result = result == mcclSuccess ? group_submit_job(job, bytes)
                                 : group_refuse_on(comm, NULL, error_in(__func__, result));
  free(call);
  return result;
}
