/* mcclCommSplit: the parent carries each new communicator's id, and then its ranks start as usual.
 */
#include <stdlib.h>

#include "mccl/api/collectives.h"
#include "mccl/base/arguments.h"
#include "mccl/comm/comm.h"
#include "mccl/comm/join.h"
#include "mccl/stream/group.h"

struct wish {
  int32_t color, key;
};

struct split {
  mcclComm_t parent;
  mcclComm_t *child;
  struct wish wish;
  struct join_options options;
};

/* Sets this rank's place among those of its colour, and returns the old rank of the first. */
static int find_place(struct split *split, const struct wish *wishes) {
  int rank = split->parent->rank;
  int first = -1;
  for (int r = 0; r < split->parent->ranks; r++) {
    if (wishes[r].color != split->wish.color) continue;
    split->options.ranks++;
    split->options.rank +=
        wishes[r].key < split->wish.key || (wishes[r].key == split->wish.key && r < rank);
    if (first < 0 || wishes[r].key < wishes[first].key) first = r;
  }
  return first;
}

/* A rank that dies before it reaches the new meeting is noticed only by the parent. */
static mcclResult_t check_parent(void *context) {
  mcclComm_t parent = context;
  return health_has_failed(&parent->health) ? error_rethrow(&parent->health.failure) : mcclSuccess;
}

static mcclResult_t agree_and_join(struct split *split, struct wish *wishes, mcclUniqueId *ids) {
  mcclComm_t parent = split->parent;
  mcclResult_t result = collective_exchange(parent, &split->wish, wishes, sizeof *wishes);
  if (result != mcclSuccess) return result;
  bool joins = split->wish.color != MCCL_SPLIT_NOCOLOR;
  int first = find_place(split, wishes);
  if (joins && first == parent->rank) result = join_make_child_id(parent, &ids[first]);
  if (result != mcclSuccess) {
    health_fail(&parent->health,
                error_raise(result, "rank %d cannot split: %s", parent->rank, error_message()));
    return result;
  }
  result = collective_exchange(parent, &ids[parent->rank], ids, sizeof *ids);
  if (result != mcclSuccess || !joins) return result;
  split->options.id = &ids[first];
  split->options.waiting = (struct waiting_hook){check_parent, parent};
  return join_comm(split->child, &split->options);
}

static mcclResult_t run(void *state) {
  struct split *split = state;
  size_t ranks = (size_t)split->parent->ranks;
  struct wish *wishes = calloc(ranks, sizeof *wishes);
  mcclUniqueId *ids = calloc(ranks, sizeof *ids);
  comm_ref(split->parent);
  mcclResult_t result = wishes && ids ? agree_and_join(split, wishes, ids) : error_no_memory();
  comm_unref(split->parent);
  if (ids) keys_wipe(ids, ranks * sizeof *ids);
  free(wishes);
  free(ids);
  return error_in("mcclCommSplit", result);
}

static mcclResult_t check(struct split *split, const mcclConfig_t *config) {
  if (!split->child) return refuse_null("newcomm");
  *split->child = NULL;
  mcclResult_t result = comm_check(split->parent);
  if (result != mcclSuccess) return result;
  if (split->wish.color < MCCL_SPLIT_NOCOLOR)
    return error_raise(mcclInvalidArgument,
                       "color is %d, and must be 0 or more, or MCCL_SPLIT_NOCOLOR",
                       split->wish.color);
  split->options.config = comm_inherited_config(split->parent);
  return config_read(&split->options.config, config);
}

mcclResult_t mcclCommSplit(mcclComm_t comm, int color, int key, mcclComm_t *newcomm,
                           mcclConfig_t *config) {
  struct split split = {.parent = comm, .child = newcomm, .wish = {color, key}};
  mcclResult_t result = check(&split, config);
  if (result != mcclSuccess) return group_refuse(error_in(__func__, result));
  return group_submit_job((struct job){run, &split, comm}, sizeof split);
}
