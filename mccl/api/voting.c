#include "mccl/api/voting.h"

#include <unistd.h>

/* The control plane answers well within this, unless it has no descriptor to dial with. */
static const uint64_t DIAL_LIMIT_NS = 2 * NS_PER_S;
enum { DIAL_POLL_US = 100 };

mcclResult_t voting_begin(struct voting *voting) {
  struct mcclComm *comm = voting->comm;
  pthread_mutex_lock(&comm->health.lock);
  voting->control = comm->control;
  if (voting->control) control_group_ref(voting->control);
  pthread_mutex_unlock(&comm->health.lock);
  if (!voting->control) return error_raise(mcclInvalidUsage, "the communicator has been closed");
  comm_ref(comm);
  voting->survivors = voting->group.members;
  return mcclSuccess;
}

void voting_end(struct voting *voting) {
  if (!voting->control) return;
  control_group_unref(voting->control);
  comm_unref(voting->comm);
}

static mcclResult_t check_interrupt(void *context) {
  const struct voting *voting = context;
  const struct config *config = &voting->config;
  if (voting->needs_health && health_has_failed(&voting->comm->health))
    return error_rethrow(&voting->comm->health.failure);
  if (!config->interrupted || !config->interrupted(config->interrupt_context)) return mcclSuccess;
  mcclResult_t code = error_raise(mcclRemoteError, "rank %d was interrupted", voting->comm->rank);
  health_fail(&voting->comm->health, code);
  return code;
}

mcclResult_t voting_agree(struct voting *voting, const struct vote *proposal, uint64_t margin_ns,
                          struct decision *decision) {
  const struct mcclComm *comm = voting->comm;
  uint64_t timeout_ns =
      voting->config.timeout_ns ? voting->config.timeout_ns : comm->health.timeout_ns;
  mcclResult_t result =
      control_agree(voting->control, &voting->group, proposal, timeout_ns + margin_ns,
                    (struct waiting_hook){check_interrupt, voting}, decision);
  if (result != mcclSuccess) return result;
  for (int rank = 0; rank < comm->ranks; rank++)
    if (decision_lists(decision, rank)) rank_set_put(&voting->survivors, rank, false);
  if (!decision_lists(decision, comm->rank)) return mcclSuccess;
  if (rank_set_has(&decision->gone, comm->rank))
    return error_raise(mcclRemoteError,
                       "rank %d is unreachable from some of the others, which have counted it as "
                       "failed; check the network",
                       comm->rank);
  return error_raise(mcclTimeout,
                     "rank %d came too late: the others have counted it as failed; if such a "
                     "wait is normal, raise " TIMEOUT_SOURCES,
                     comm->rank);
}

bool voting_can_dial(struct voting *voting, int rank, uint64_t patient_until_ns) {
  uint64_t start_ns = clock_now_ns();
  for (;;) {
    enum dial_answer answer = control_can_dial(voting->control, rank);
    uint64_t now_ns = clock_now_ns();
    bool is_over = answer == DIAL_NO || now_ns - start_ns >= DIAL_LIMIT_NS;
    if (answer == DIAL_YES || (is_over && now_ns >= patient_until_ns)) return answer == DIAL_YES;
    /* Look less often the longer it takes. */
    usleep(DIAL_POLL_US + (useconds_t)((now_ns - start_ns) / NS_PER_US / 32));
  }
}

struct rank_set voting_all_ranks(const struct mcclComm *comm) {
  struct rank_set all = {0};
  for (int rank = 0; rank < comm->ranks; rank++) rank_set_put(&all, rank, true);
  return all;
}

mcclResult_t voting_check_survivors(void *context) {
  struct voting *voting = context;
  int gone = control_first_gone(voting->control, &voting->survivors);
  if (gone >= 0) return error_raise(mcclRemoteError, "rank %d died or left", gone);
  return voting->comm->health.closed ? error_rethrow(&voting->comm->health.failure) : mcclSuccess;
}
