/* Going on without some ranks: mcclCommGetDeadRanks, mcclCommAgreeOnFailed and mcclCommShrink. They
 * use only the control plane, which outlives the communicator's failure. */
#include "mccl/api/voting.h"
#include "mccl/base/arguments.h"
#include "mccl/bootstrap/unique_id.h"
#include "mccl/comm/comm.h"
#include "mccl/comm/driver.h"
#include "mccl/comm/join.h"
#include "mccl/oob/rank_names.h"
#include "mccl/stream/group.h"

/* Time for TCP to resend a lost SYN. */
static const uint64_t REDIAL_NS = 1500 * NS_PER_MS;
enum { DIALLED_AHEAD = 16 };

static mcclResult_t list_dead(mcclComm_t comm, int *dead, int *count) {
  mcclResult_t result = comm_check(comm);
  if (result != mcclSuccess) return result;
  if (!dead || !count) return refuse_null(dead ? "deadCount" : "deadRanks");
  *count = 0;
  struct voting voting = {.comm = comm};
  result = voting_begin(&voting);
  for (int rank = 0; result == mcclSuccess && rank < comm->ranks; rank++)
    if (control_is_dead(voting.control, rank)) dead[(*count)++] = rank;
  voting_end(&voting);
  return result;
}

mcclResult_t mcclCommGetDeadRanks(mcclComm_t comm, int *deadRanks, int *deadCount) {
  return error_in(__func__, list_dead(comm, deadRanks, deadCount));
}

/* No communicator could start with both ends of a cut path. */
static void exclude_cut(struct voting *voting) {
  int rank = voting->comm->watchdog.cut_rank;
  if (rank < 0 || voting->comm->health.state == HEALTH_GOOD) return;
  struct rank_set only = {0};
  rank_set_put(&only, rank, true);
  if (control_first_gone(voting->control, &only) < 0 &&
      !voting_can_dial(voting, rank, deadline_after(REDIAL_NS)))
    control_exclude_one_side(voting->control, rank);
}

static mcclResult_t agree_on_failed(mcclComm_t comm, int *failed, int *count) {
  mcclResult_t result = comm_check(comm);
  if (result != mcclSuccess) return result;
  if (!failed || !count) return refuse_null(failed ? "failedCount" : "failedRanks");
  *count = 0;
  struct voting voting = {.comm = comm,
                          .config = comm->config,
                          .group = {PURPOSE_FAILED_RANKS, voting_all_ranks(comm)}};
  voting.config.timeout_ns = comm->health.timeout_ns;
  struct decision decision;
  result = voting_begin(&voting);
  if (result == mcclSuccess) exclude_cut(&voting);
  if (result == mcclSuccess) result = voting_agree(&voting, &(struct vote){0}, 0, &decision);
  for (int rank = 0; result == mcclSuccess && rank < comm->ranks; rank++)
    if (decision_lists(&decision, rank)) failed[(*count)++] = rank;
  voting_end(&voting);
  return result;
}

mcclResult_t mcclCommAgreeOnFailed(mcclComm_t comm, int *failedRanks, int *failedCount) {
  return error_in(__func__, agree_on_failed(comm, failedRanks, failedCount));
}

struct shrink {
  struct voting voting;
  bool tolerant; /* Ranks that die during the call are left out, and cause no error. */
  bool needs_majority;
  struct error failed;   /* Why the latest attempt failed, unless a known death was the cause. */
  struct rank_set unfit; /* The ranks that some survivor could not dial. */
  uint64_t patient_until_ns; /* It is set once all have been unfit, and are tried again. */
  mcclComm_t child;
  mcclComm_t *newcomm;
};

/* With `commit`, this rank is about to vote for keeping a child of the survivors. */
static mcclResult_t check_majority(struct shrink *shrink, bool commit) {
  if (!shrink->needs_majority) return mcclSuccess;
  struct mcclComm *comm = shrink->voting.comm;
  const struct rank_set *survivors = &shrink->voting.survivors;
  pthread_mutex_lock(&comm->health.lock);
  bool holds = majority_holds(&comm->majority, survivors, comm->ranks);
  if (holds && commit) majority_commit(&comm->majority, survivors, comm->ranks);
  pthread_mutex_unlock(&comm->health.lock);
  if (holds) return mcclSuccess;
  int count = rank_set_count_below(survivors, comm->ranks);
  if (count > comm->ranks / 2)
    return error_raise(mcclRemoteError,
                       "no majority: an earlier shrink of this communicator may have gone on "
                       "without some of %s; shrink its result instead",
                       rank_names(survivors).text);
  return error_raise(mcclRemoteError,
                     "no majority: only %d of %d ranks (%s) would remain, and the others may go on "
                     "without them; end this process, or leave out MCCL_SHRINK_MAJORITY",
                     count, comm->ranks, rank_names(survivors).text);
}

/* Returns mcclInProgress if more ranks have failed, and the remaining ones may try again. */
static mcclResult_t agree_to_go_on(struct shrink *shrink, const struct vote *proposal,
                                   uint64_t margin_ns, struct decision *decision) {
  struct voting *voting = &shrink->voting;
  struct rank_set before = voting->survivors;
  mcclResult_t result = voting_agree(voting, proposal, margin_ns, decision);
  if (result != mcclSuccess || rank_set_equal(&before, &voting->survivors)) return result;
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
  result = check_majority(shrink, false);
  return result == mcclSuccess ? mcclInProgress : result;
}

/* The server lists its own addresses, but this rank may have reached its host through a NAT. */
static void add_forward(mcclUniqueId *bytes, const struct context *context) {
  struct unique_id id;
  if (unique_id_parse(&id, bytes) == mcclSuccess) {
    endpoint_add_forward(&id.endpoint, &context->server_dialled, &context->server_address);
    unique_id_encode(&id, bytes);
  }
  keys_wipe(&id, sizeof id);
}

/* Either all survivors keep the child, or none does. */
static mcclResult_t join_together(struct shrink *shrink, const mcclUniqueId *id) {
  struct voting *voting = &shrink->voting;
  struct join_options options = {
      .id = id,
      .rank = rank_set_count_below(&voting->survivors, voting->comm->rank),
      .ranks = rank_set_count_below(&voting->survivors, voting->comm->ranks),
      .is_voted_on = true,
      .config = voting->config,
      .waiting = {voting_check_survivors, voting}};
  shrink->failed = error_capture(join_comm(&shrink->child, &options));
  if (shrink->child) shrink->failed = error_capture(check_majority(shrink, true));
  bool joined = shrink->failed.code == mcclSuccess;
  struct vote proposal = {.vote = joined ? VOTE_JOINED : VOTE_FAILED};
  struct decision decision;
  mcclResult_t result = agree_to_go_on(shrink, &proposal, JOIN_MARGIN_NS, &decision);
  if (result != mcclSuccess || (joined && decision.unanimous)) return result;
  if (joined)
    shrink->failed = error_capture(
        error_raise(mcclRemoteError, "another rank could not start the new communicator"));
  /* The cause may be a death that came too late for this decision. The next attempt will list it.
   */
  return mcclInProgress;
}

/* The first survivor from `rank` on that may run the rendezvous server, or the number of ranks. */
static int next_candidate(const struct shrink *shrink, int rank) {
  while (rank < shrink->voting.comm->ranks &&
         (!rank_set_has(&shrink->voting.survivors, rank) || rank_set_has(&shrink->unfit, rank)))
    rank++;
  return rank;
}

/* The server is behind a NAT or a firewall, or its path is cut. Returns mcclInProgress if there is
 * another to try. */
static mcclResult_t pass_over(struct shrink *shrink, int server) {
  struct voting *voting = &shrink->voting;
  int ranks = voting->comm->ranks;
  for (int rank = 0; rank < ranks; rank++)
    if (control_shares_host(voting->control, rank, server))
      rank_set_put(&shrink->unfit, rank, true);
  int next = next_candidate(shrink, 0);
  for (int i = 0, rank = next; i < DIALLED_AHEAD && rank < ranks;
       i++, rank = next_candidate(shrink, rank + 1))
    control_can_dial(voting->control, rank);
  if (next < ranks) return mcclInProgress;
  if (shrink->patient_until_ns != 0)
    return error_raise(mcclRemoteError,
                       "some of %s cannot reach each other, and none accepts connections from all "
                       "the rest: keep a rank that is not behind a NAT or a firewall",
                       rank_names(&voting->survivors).text);
  shrink->unfit = (struct rank_set){0};
  shrink->patient_until_ns = deadline_after(2 * REDIAL_NS);
  return mcclInProgress;
}

/* The lowest survivor that all can dial runs the rendezvous server. Its id is fresh, and goes to
 * the survivors alone. */
static mcclResult_t attempt(struct shrink *shrink) {
  struct mcclComm *comm = shrink->voting.comm;
  struct vote proposal = {.vote = VOTE_READY};
  if (next_candidate(shrink, 0) == comm->ranks) shrink->unfit = (struct rank_set){0};
  int server = next_candidate(shrink, 0);
  if (!voting_can_dial(&shrink->voting, server, shrink->patient_until_ns))
    proposal.vote = VOTE_CANNOT_DIAL;
  bool is_server = shrink->failed.code == mcclSuccess && server == comm->rank;
  if (is_server) shrink->failed = error_capture(join_make_child_id(comm, &proposal.note));
  if (shrink->failed.code != mcclSuccess) proposal.vote = VOTE_FAILED;

  struct decision decision;
  mcclResult_t result = agree_to_go_on(shrink, &proposal, 0, &decision);
  if (result == mcclSuccess && proposal.vote == VOTE_FAILED)
    result = error_rethrow(&shrink->failed);
  if (result == mcclSuccess && decision.highest_vote == VOTE_CANNOT_DIAL)
    result = pass_over(shrink, server);
  if (result == mcclSuccess && !decision.unanimous)
    result = error_raise(mcclRemoteError, "another rank could not start the new communicator");
  if (result == mcclSuccess) add_forward(&decision.note, comm->context);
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
  *members = voting_all_ranks(comm);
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
  struct mcclComm *comm = shrink->voting.comm;
  mcclResult_t result = voting_begin(&shrink->voting);
  if (result == mcclSuccess) result = check_majority(shrink, false);
  if (result != mcclSuccess) {
    voting_end(&shrink->voting);
    return error_in("mcclCommShrink", result);
  }
  /* Calls that fail report that to their own callers. */
  if (shrink->tolerant) mcclCommRevoke(comm, MCCL_REVOKE_DEFAULT);
  if (!shrink->tolerant) driver_drain(&comm->progress, false);
  /* This loop ends, because at least every second repeat has one survivor or one
   * candidate for the server fewer. */
  do result = attempt(shrink);
  while (result == mcclInProgress);
  voting_end(&shrink->voting);
  *shrink->newcomm = shrink->child;
  return error_in("mcclCommShrink", result);
}

mcclResult_t mcclCommShrink(mcclComm_t comm, int *excludeRanksList, int excludeRanksCount,
                            mcclComm_t *newcomm, mcclConfig_t *config, int shrinkFlags) {
  if (!newcomm) return group_refuse_on(comm, NULL, error_in(__func__, refuse_null("newcomm")));
  *newcomm = NULL;
  struct shrink shrink = {.voting = {.comm = comm, .group.purpose = PURPOSE_SHRINK},
                          .tolerant = shrinkFlags & MCCL_SHRINK_ABORT,
                          .needs_majority = shrinkFlags & MCCL_SHRINK_MAJORITY,
                          .newcomm = newcomm};
  mcclResult_t result = comm_check(comm);
  if (result == mcclSuccess && (shrinkFlags & ~(MCCL_SHRINK_ABORT | MCCL_SHRINK_MAJORITY)))
    result = error_raise(mcclInvalidArgument,
                         "shrinkFlags is %d, and must be MCCL_SHRINK_DEFAULT or MCCL_SHRINK_ABORT, "
                         "with or without MCCL_SHRINK_MAJORITY",
                         shrinkFlags);
  if (result == mcclSuccess)
    result = read_list(&shrink.voting.group.members, comm, excludeRanksList, excludeRanksCount);
  if (result == mcclSuccess) {
    shrink.voting.config = comm_inherited_config(comm);
    result = config_read(&shrink.voting.config, config);
  }
  if (result == mcclSuccess) result = group_check_unrecorded(comm, NULL);
  if (result != mcclSuccess) return group_refuse_on(comm, NULL, error_in(__func__, result));
  return group_submit_job((struct job){run_shrink, &shrink, .parent = comm}, sizeof shrink);
}
