/* Taking in new ranks: mcclCommGetUniqueId and mcclCommGrow.
 *
 * 1. The old ranks vote on the parent, which compares their sizes and gives them all the id.
 * 2. Old and new ranks start the child, in a new context with new keys.
 * 3. The old ranks vote on the parent again. So after a failure they all return at once, and none
 *    waits in the parent's next call for another that is still in start-up.
 * 4. All ranks vote on the child, and keep it only if none of them is missing. A rank that failed
 *    earlier has no child or has closed it, so this vote gives one outcome to all. */
#include <stdio.h>

#include "mccl/api/voting.h"
#include "mccl/base/arguments.h"
#include "mccl/comm/join.h"
#include "mccl/oob/rank_names.h"
#include "mccl/stream/group.h"

static mcclResult_t make_id(mcclComm_t comm, mcclUniqueId *id) {
  mcclResult_t result = comm_check(comm);
  if (result == mcclSuccess && !id) result = refuse_null("uniqueId");
  if (result == mcclSuccess) result = health_check(&comm->health);
  if (result != mcclSuccess) return result;
  return growth_make_id(&comm->growth, comm->ranks, &comm->context->route, comm->health.timeout_ns,
                        id);
}

mcclResult_t mcclCommGetUniqueId(mcclComm_t comm, mcclUniqueId *uniqueId) {
  return error_in(__func__, make_id(comm, uniqueId));
}

struct grow {
  mcclComm_t parent; /* NULL for a new rank */
  mcclUniqueId id;   /* zeros until it is known */
  int rank, ranks;
  struct config config;
  bool keeps_id; /* All old ranks refused their arguments, so the call has had no effect. */
  mcclComm_t child;
  mcclComm_t *newcomm;
};

static mcclResult_t check_size(int ranks, int lowest) {
  if (ranks >= lowest && ranks <= MCCL_MAX_RANKS) return mcclSuccess;
  return error_raise(mcclInvalidArgument,
                     "nRanks is %d, and must be from %d to %d: it counts the old ranks and the new",
                     ranks, lowest, MCCL_MAX_RANKS);
}

/* A vote that fails unless all ranks take part. */
static mcclResult_t vote_with_all(struct voting *voting, const struct vote *proposal,
                                  uint64_t margin_ns, struct decision *decision) {
  mcclResult_t result = voting_agree(voting, proposal, margin_ns, decision);
  if (rank_set_equal(&voting->survivors, &voting->group.members)) return result;
  if (!rank_set_is_empty(&decision->late)) voting->comm->growth.late_votes++;
  if (result != mcclSuccess) return result;
  if (!rank_set_is_empty(&decision->gone))
    return error_raise(mcclRemoteError, "%s died or left before the grow was complete",
                       rank_names(&decision->gone).text);
  return error_raise(mcclTimeout,
                     "%s did not take part in time: see that all ranks call, or raise the timeout",
                     rank_names(&decision->late).text);
}

/* Even an impossible size is put to the vote, so that the other ranks do not wait for this one. */
static mcclResult_t agree_on_size_and_id(struct grow *grow, struct voting *voting) {
  struct vote proposal = {grow->ranks, grow->id};
  struct decision decision = {0};
  mcclResult_t result = vote_with_all(voting, &proposal, 0, &decision);
  bool all_same = result == mcclSuccess && decision.unanimous;
  grow->id = decision.note;
  keys_wipe(&proposal, sizeof proposal);
  keys_wipe(&decision, sizeof decision);

  if (check_size(grow->ranks, grow->parent->ranks + 1) != mcclSuccess) {
    grow->keeps_id = all_same;
    return mcclInvalidArgument;
  }
  if (result != mcclSuccess) return result;
  if (!all_same)
    return error_raise(mcclInvalidUsage,
                       "rank %d passed a size of %d ranks, and the old ranks differ in their size "
                       "or their id: give all the same",
                       grow->rank, grow->ranks);
  if (!note_is_empty(&grow->id)) return mcclSuccess;
  return error_raise(mcclInvalidUsage, "no old rank passed an id: one of them must make it with "
                                       "mcclCommGetUniqueId, and pass it");
}

static mcclResult_t check_parent(void *context) {
  const struct voting *voting = context;
  mcclResult_t result = health_check(&voting->comm->health);
  return result == mcclSuccess ? voting_check_survivors(context) : result;
}

static mcclResult_t start_child(struct grow *grow, struct waiting_hook waiting) {
  struct join_options options = {.id = &grow->id,
                                 .rank = grow->rank,
                                 .ranks = grow->ranks,
                                 .role = grow->parent ? ROLE_OLD_RANK : ROLE_NEW_RANK,
                                 .config = grow->config,
                                 .waiting = waiting};
  return join_comm(&grow->child, &options);
}

static mcclResult_t start_child_together(struct grow *grow, struct voting *voting) {
  struct error own = error_capture(start_child(grow, (struct waiting_hook){check_parent, voting}));
  struct vote proposal = {.vote = grow->child ? VOTE_JOINED : VOTE_FAILED};
  struct decision decision;
  mcclResult_t result = vote_with_all(voting, &proposal, JOIN_MARGIN_NS, &decision);
  if (!grow->child) return error_rethrow(&own);
  if (result != mcclSuccess || decision.unanimous) return result;
  return error_raise(mcclRemoteError, "another rank could not start the new communicator");
}

/* New ranks may be waiting at this rank's rendezvous, which the old ranks have not reached. */
static void withdraw_id(const struct grow *grow, mcclResult_t result) {
  struct error why = {.code = mcclRemoteError};
  snprintf(why.text, sizeof why.text, "rank %d gave up: %.400s", grow->rank,
           result == mcclSuccess ? "it has grown the communicator with another id"
                                 : error_message());
  growth_withdraw_id(&grow->parent->growth, &why);
}

static mcclResult_t start_child_as_old_rank(struct grow *grow) {
  struct mcclComm *parent = grow->parent;
  struct voting voting = {
      .comm = parent,
      .config = grow->config,
      .group = {PURPOSE_GROW + parent->growth.late_votes, voting_all_ranks(parent)},
      .needs_health = true};
  mcclResult_t result = voting_begin(&voting);
  if (result != mcclSuccess) return result;
  result = health_check(&parent->health);
  if (result == mcclSuccess) result = agree_on_size_and_id(grow, &voting);
  if (result == mcclSuccess) result = start_child_together(grow, &voting);

  if (grow->keeps_id)
    growth_refuse_id(&parent->growth);
  else
    withdraw_id(grow, result);
  voting_end(&voting);
  return result;
}

static mcclResult_t confirm_child(struct grow *grow) {
  struct voting voting = {.comm = grow->child,
                          .config = grow->config,
                          .group = {PURPOSE_CONFIRM_GROW, voting_all_ranks(grow->child)}};
  struct decision decision;
  mcclResult_t result = voting_begin(&voting);
  if (result == mcclSuccess)
    result = vote_with_all(&voting, &(struct vote){0}, JOIN_MARGIN_NS, &decision);
  voting_end(&voting);
  return result;
}

static mcclResult_t run_grow(void *state) {
  struct grow *grow = state;
  mcclResult_t result =
      grow->parent ? start_child_as_old_rank(grow) : start_child(grow, (struct waiting_hook){0});
  keys_wipe(&grow->id, sizeof grow->id);
  if (result == mcclSuccess) result = confirm_child(grow);
  if (result == mcclSuccess)
    *grow->newcomm = grow->child;
  else
    mcclCommAbort(grow->child);
  return error_in("mcclCommGrow", result);
}

static mcclResult_t read_old_rank(struct grow *grow) {
  mcclResult_t result = comm_check(grow->parent);
  if (result != mcclSuccess) return result;
  if (grow->rank != -1)
    return error_raise(mcclInvalidArgument,
                       "rank is %d, but a rank of comm keeps its number and must pass -1; a new "
                       "rank passes NULL as comm",
                       grow->rank);
  grow->rank = grow->parent->rank;
  grow->config = comm_inherited_config(grow->parent);
  return group_check_unrecorded(grow->parent, NULL);
}

static mcclResult_t check_new_rank(const struct grow *grow, const mcclUniqueId *id) {
  if (!id)
    return error_raise(mcclInvalidArgument,
                       "comm and uniqueId are both NULL: an old rank passes its communicator, and "
                       "a new one the id from mcclCommGetUniqueId");
  mcclResult_t result = check_size(grow->ranks, 2);
  if (result != mcclSuccess || (grow->rank >= 1 && grow->rank < grow->ranks)) return result;
  return error_raise(mcclInvalidArgument,
                     "rank is %d, but a new rank comes after the old ones, and is %d at most",
                     grow->rank, grow->ranks - 1);
}

mcclResult_t mcclCommGrow(mcclComm_t comm, int nRanks, const mcclUniqueId *uniqueId, int rank,
                          mcclComm_t *newcomm, mcclConfig_t *config) {
  if (!newcomm) return group_refuse_on(comm, NULL, error_in(__func__, refuse_null("newcomm")));
  *newcomm = NULL;
  struct grow grow = {.parent = comm, .rank = rank, .ranks = nRanks, .newcomm = newcomm};
  mcclResult_t result = comm ? read_old_rank(&grow) : check_new_rank(&grow, uniqueId);
  if (result == mcclSuccess) result = config_read(&grow.config, config);
  if (result != mcclSuccess) return group_refuse_on(comm, NULL, error_in(__func__, result));
  if (uniqueId) grow.id = *uniqueId;
  return group_submit_job((struct job){run_grow, &grow, .parent = comm}, sizeof grow);
}
