/* Going on without some ranks: mcclCommAgreeOnFailed and mcclCommShrink. Both use only the control
 * plane, which outlives the communicator's failure. */
#include "mccl/base/arguments.h"
#include "mccl/comm/comm.h"
#include "mccl/comm/driver.h"
#include "mccl/comm/join.h"
#include "mccl/oob/rank_names.h"
#include "mccl/stream/group.h"

/* A rank whose start-up fails at once waits this much longer than the timeout, because the others
 * may learn of the failure only at their timeout. */
static const uint64_t JOIN_MARGIN_NS = 2 * NS_PER_S;

enum { VOTE_READY, VOTE_JOINED, VOTE_FAILED };

struct recovery {
  struct mcclComm *comm;
  struct control_group *control;
  struct config config;
  struct consensus_group group;
  struct rank_set survivors; /* the members that no decision has listed as failed */
};

/* Takes references, so that another thread may abort the communicator during the recovery. */
static mcclResult_t begin(struct recovery *recovery) {
  struct mcclComm *comm = recovery->comm;
  pthread_mutex_lock(&comm->health.lock);
  recovery->control = comm->control;
  if (recovery->control) control_group_ref(recovery->control);
  pthread_mutex_unlock(&comm->health.lock);
  if (!recovery->control) return error_raise(mcclInvalidUsage, "the communicator has been closed");
  comm_ref(comm);
  recovery->survivors = recovery->group.members;
  return mcclSuccess;
}

static void end(struct recovery *recovery) {
  if (!recovery->control) return;
  control_group_unref(recovery->control);
  comm_unref(recovery->comm);
}

static mcclResult_t check_interrupt(void *context) {
  const struct recovery *recovery = context;
  const struct config *config = &recovery->config;
  if (!config->interrupted || !config->interrupted(config->interrupt_context)) return mcclSuccess;
  mcclResult_t code = error_raise(mcclRemoteError, "rank %d was interrupted", recovery->comm->rank);
  health_fail(&recovery->comm->health, code);
  return code;
}

static mcclResult_t agree(struct recovery *recovery, const struct vote *proposal,
                          uint64_t margin_ns, struct decision *decision) {
  const struct mcclComm *comm = recovery->comm;
  uint64_t timeout_ns =
      recovery->config.timeout_ns ? recovery->config.timeout_ns : comm->health.timeout_ns;
  mcclResult_t result =
      control_agree(recovery->control, &recovery->group, proposal, timeout_ns + margin_ns,
                    (struct waiting_hook){check_interrupt, recovery}, decision);
  if (result != mcclSuccess) return result;
  for (int rank = 0; rank < comm->ranks; rank++)
    if (decision_lists(decision, rank)) rank_set_put(&recovery->survivors, rank, false);
  if (!decision_lists(decision, comm->rank)) return mcclSuccess;
  return error_raise(mcclTimeout,
                     "rank %d came too late: the others have counted it as failed; raise "
                     "MCCL_TIMEOUT if such a wait is normal",
                     comm->rank);
}

static struct rank_set all_ranks(const struct mcclComm *comm) {
  struct rank_set all = {0};
  for (int rank = 0; rank < comm->ranks; rank++) rank_set_put(&all, rank, true);
  return all;
}

static mcclResult_t agree_on_failed(mcclComm_t comm, int *failed, int *count) {
  mcclResult_t result = comm_check(comm);
  if (result != mcclSuccess) return result;
  if (!failed || !count) return refuse_null(failed ? "failedCount" : "failedRanks");
  *count = 0;
  struct recovery recovery = {
      .comm = comm, .config = comm->config, .group = {PURPOSE_FAILED_RANKS, all_ranks(comm)}};
  recovery.config.timeout_ns = comm->health.timeout_ns;
  struct decision decision;
  result = begin(&recovery);
  if (result == mcclSuccess) result = agree(&recovery, &(struct vote){0}, 0, &decision);
  for (int rank = 0; result == mcclSuccess && rank < comm->ranks; rank++)
    if (decision_lists(&decision, rank)) failed[(*count)++] = rank;
  end(&recovery);
  return result;
}

mcclResult_t mcclCommAgreeOnFailed(mcclComm_t comm, int *failedRanks, int *failedCount) {
  return error_in(__func__, agree_on_failed(comm, failedRanks, failedCount));
}

struct shrink {
  struct recovery recovery;
  bool tolerant;       /* Ranks that die during the call are left out, and cause no error. */
  struct error failed; /* Why the latest attempt failed, unless a known death was the cause. */
  mcclComm_t child;
  mcclComm_t *newcomm;
};

/* Returns mcclInProgress if more ranks have failed, and the remaining ones may try again. */
static mcclResult_t agree_to_go_on(struct shrink *shrink, const struct vote *proposal,
                                   uint64_t margin_ns, struct decision *decision) {
  struct recovery *recovery = &shrink->recovery;
  struct rank_set before = recovery->survivors;
  mcclResult_t result = agree(recovery, proposal, margin_ns, decision);
  if (result != mcclSuccess || rank_set_equal(&before, &recovery->survivors)) return result;
  /* Late ranks are an error. If they were left out instead, ranks that passed different lists
   * would silently split the job in two. */
  if (!rank_set_is_empty(&decision->late))
    return error_raise(mcclTimeout,
                       "%s did not call in time, or passed another list: take the list from "
                       "mcclCommAgreeOnFailed",
                       rank_names(&decision->late).text);
  if (!shrink->tolerant)
    return error_raise(mcclRemoteError,
                       "%s died or left without being on the list: add to it, or pass "
                       "MCCL_SHRINK_ABORT",
                       rank_names(&decision->gone).text);
  shrink->failed.code = mcclSuccess;
  return mcclInProgress;
}

/* A rank that dies before it reaches the new rendezvous is noticed only by the old control plane.
 */
static mcclResult_t check_survivors(void *context) {
  struct recovery *recovery = context;
  int gone = control_first_gone(recovery->control, &recovery->survivors);
  if (gone >= 0) return error_raise(mcclRemoteError, "rank %d died or left", gone);
  return recovery->comm->health.closed ? error_rethrow(&recovery->comm->health.failure)
                                       : mcclSuccess;
}

/* Either all survivors keep the child, or none does. */
static mcclResult_t join_together(struct shrink *shrink, const mcclUniqueId *id) {
  struct recovery *recovery = &shrink->recovery;
  struct join_options options = {
      .id = id,
      .rank = rank_set_count_below(&recovery->survivors, recovery->comm->rank),
      .ranks = rank_set_count_below(&recovery->survivors, recovery->comm->ranks),
      .config = recovery->config,
      .waiting = {check_survivors, recovery}};
  shrink->failed = error_capture(join_comm(&shrink->child, &options));
  struct vote proposal = {.vote = shrink->child ? VOTE_JOINED : VOTE_FAILED};
  struct decision decision;
  mcclResult_t result = agree_to_go_on(shrink, &proposal, JOIN_MARGIN_NS, &decision);
  if (result != mcclSuccess || (shrink->child && decision.unanimous)) return result;
  if (shrink->child)
    shrink->failed = error_capture(
        error_raise(mcclRemoteError, "another rank could not start the new communicator"));
  /* The cause may be a death that came too late for this decision. The next attempt will list it.
   */
  return mcclInProgress;
}

/* The lowest survivor runs the rendezvous server. Its id is fresh, and goes to the survivors alone.
 */
static mcclResult_t attempt(struct shrink *shrink) {
  struct mcclComm *comm = shrink->recovery.comm;
  struct vote proposal = {.vote = VOTE_READY};
  bool is_server = shrink->failed.code == mcclSuccess &&
                   rank_set_count_below(&shrink->recovery.survivors, comm->rank) == 0;
  if (is_server) shrink->failed = error_capture(join_make_child_id(comm, &proposal.note));
  if (shrink->failed.code != mcclSuccess) proposal.vote = VOTE_FAILED;

  struct decision decision;
  mcclResult_t result = agree_to_go_on(shrink, &proposal, 0, &decision);
  if (result == mcclSuccess && proposal.vote == VOTE_FAILED)
    result = error_rethrow(&shrink->failed);
  if (result == mcclSuccess && !decision.unanimous)
    result = error_raise(mcclRemoteError, "another rank could not start the new communicator");
  if (result == mcclSuccess) result = join_together(shrink, &decision.note);

  if (result != mcclSuccess) {
    struct error cause = error_capture(result);
    if (is_server) bootstrap_cancel_id(&proposal.note);
    mcclCommAbort(shrink->child);
    shrink->child = NULL;
    error_rethrow(&cause);
  }
  keys_wipe(&proposal, sizeof proposal);
  keys_wipe(&decision, sizeof decision);
  return result;
}

static mcclResult_t read_list(struct rank_set *members, const struct mcclComm *comm,
                              const int *excluded, int count) {
  if (count < 0 || count > comm->ranks)
    return error_raise(mcclInvalidArgument, "excludeRanksCount is %d, and must be from 0 to %d",
                       count, comm->ranks - 1);
  if (count > 0 && !excluded) return refuse_null("excludeRanksList");
  *members = all_ranks(comm);
  for (int i = 0; i < count; i++) {
    if (check_rank("an entry of excludeRanksList", excluded[i], comm->ranks) != mcclSuccess)
      return mcclInvalidArgument;
    rank_set_put(members, excluded[i], false);
  }
  if (rank_set_has(members, comm->rank)) return mcclSuccess;
  return error_raise(mcclInvalidArgument,
                     "rank %d is on its own excludeRanksList: only the ranks that stay call",
                     comm->rank);
}

static mcclResult_t run_shrink(void *state) {
  struct shrink *shrink = state;
  struct mcclComm *comm = shrink->recovery.comm;
  mcclResult_t result = begin(&shrink->recovery);
  if (result != mcclSuccess) return error_in("mcclCommShrink", result);
  /* Calls that fail report that to their own callers. */
  if (shrink->tolerant) mcclCommRevoke(comm, MCCL_REVOKE_DEFAULT);
  if (!shrink->tolerant) driver_drain(&comm->progress, false);
  /* This loop ends, because at least every second repeat has one survivor fewer. */
  do result = attempt(shrink);
  while (result == mcclInProgress);
  end(&shrink->recovery);
  *shrink->newcomm = shrink->child;
  return error_in("mcclCommShrink", result);
}

mcclResult_t mcclCommShrink(mcclComm_t comm, int *excludeRanksList, int excludeRanksCount,
                            mcclComm_t *newcomm, mcclConfig_t *config, int shrinkFlags) {
  if (!newcomm) return group_refuse(error_in(__func__, refuse_null("newcomm")));
  *newcomm = NULL;
  struct shrink shrink = {.recovery = {.comm = comm, .group.purpose = PURPOSE_SHRINK},
                          .tolerant = shrinkFlags == MCCL_SHRINK_ABORT,
                          .newcomm = newcomm};
  mcclResult_t result = comm_check(comm);
  if (result == mcclSuccess && !shrink.tolerant && shrinkFlags != MCCL_SHRINK_DEFAULT)
    result = error_raise(mcclInvalidArgument,
                         "shrinkFlags is %d, and must be MCCL_SHRINK_DEFAULT or MCCL_SHRINK_ABORT",
                         shrinkFlags);
  if (result == mcclSuccess)
    result = read_list(&shrink.recovery.group.members, comm, excludeRanksList, excludeRanksCount);
  if (result == mcclSuccess) {
    shrink.recovery.config = comm_inherited_config(comm);
    result = config_read(&shrink.recovery.config, config);
  }
  if (result == mcclSuccess) result = group_check_unrecorded(comm, NULL);
  if (result != mcclSuccess) return group_refuse(error_in(__func__, result));
  return group_submit_job((struct job){run_shrink, &shrink, .parent = comm}, sizeof shrink);
}
