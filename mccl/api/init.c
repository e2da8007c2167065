/* The public ways to make a communicator. */
#include <stdlib.h>

#include "mccl/base/arguments.h"
#include "mccl/comm/comm.h"
#include "mccl/comm/join.h"
#include "mccl/stream/group.h"

static mcclResult_t make_id(mcclUniqueId *id, bool one_machine) {
  struct settings settings;
  mcclResult_t result = settings_read(&settings);
  if (result != mcclSuccess) return result;
  struct id_options options = {
      .settings = &settings, .one_machine = one_machine, .timeout_ns = settings.timeout_ns};
  return bootstrap_make_id(id, &options, NULL);
}

mcclResult_t mcclGetUniqueId(mcclUniqueId *uniqueId) {
  return error_in(__func__, uniqueId ? make_id(uniqueId, false) : refuse_null("uniqueId"));
}

/* One rank's start-up, which may be put off until the end of a group. */
struct entry {
  const char *call;
  mcclComm_t *comm;
  mcclUniqueId id;
  struct join_options options;
};

static mcclResult_t enter(void *state) {
  struct entry *entry = state;
  entry->options.id = &entry->id;
  return error_in(entry->call, join_comm(entry->comm, &entry->options));
}

static mcclResult_t check_size(const char *name, int ranks) {
  if (ranks >= 1 && ranks <= MCCL_MAX_RANKS) return mcclSuccess;
  return error_raise(mcclInvalidArgument, "%s is %d, and must be from 1 to %d", name, ranks,
                     MCCL_MAX_RANKS);
}

static mcclResult_t init_rank(struct entry entry, int ranks, int rank, const mcclConfig_t *config) {
  if (!entry.comm) return group_refuse(error_in(entry.call, refuse_null("comm")));
  *entry.comm = NULL;
  entry.options = (struct join_options){.rank = rank, .ranks = ranks};
  mcclResult_t result = check_size("nranks", ranks);
  if (result == mcclSuccess) result = check_rank("rank", rank, ranks);
  if (result == mcclSuccess) result = config_read(&entry.options.config, config);
  if (result != mcclSuccess) return group_refuse(error_in(entry.call, result));
  return group_submit_job((struct job){enter, .state = &entry}, sizeof entry);
}

mcclResult_t mcclCommInitRank(mcclComm_t *comm, int nranks, mcclUniqueId commId, int rank) {
  return init_rank((struct entry){__func__, comm, .id = commId}, nranks, rank, NULL);
}

mcclResult_t mcclCommInitRankConfig(mcclComm_t *comm, int nranks, mcclUniqueId commId, int rank,
                                    mcclConfig_t *config) {
  return init_rank((struct entry){__func__, comm, .id = commId}, nranks, rank, config);
}

mcclResult_t mcclCommInitFromEnv(mcclComm_t *comm, mcclConfig_t *config) {
  if (!comm) return error_in(__func__, refuse_null("comm"));
  *comm = NULL;
  struct join_options options = {0};
  mcclResult_t result = config_read(&options.config, config);
  if (result == mcclSuccess) result = join_comm(comm, &options);
  return error_in(__func__, result);
}

static mcclResult_t enter_all(mcclComm_t *comms, int ranks, const mcclUniqueId *id) {
  struct entry *entries = calloc((unsigned)ranks, sizeof *entries);
  struct job *jobs = calloc((unsigned)ranks, sizeof *jobs);
  for (int rank = 0; entries && jobs && rank < ranks; rank++) {
    entries[rank] =
        (struct entry){"mcclCommInitAll", &comms[rank], *id, {.rank = rank, .ranks = ranks}};
    jobs[rank] = (struct job){enter, .state = &entries[rank]};
  }
  mcclResult_t result = entries && jobs ? jobs_run(jobs, ranks) : error_no_memory();
  free(entries);
  free(jobs);
  return result;
}

mcclResult_t mcclCommInitAll(mcclComm_t *comms, int ndev, const int *devlist) {
  (void)devlist;
  if (!comms) return error_in(__func__, refuse_null("comms"));
  mcclUniqueId id;
  mcclResult_t result = check_size("ndev", ndev);
  if (result == mcclSuccess) result = make_id(&id, true);
  if (result != mcclSuccess) return error_in(__func__, result);
  for (int rank = 0; rank < ndev; rank++) comms[rank] = NULL;
  result = enter_all(comms, ndev, &id);
  for (int rank = 0; rank < ndev && result != mcclSuccess; rank++) {
    mcclCommAbort(comms[rank]);
    comms[rank] = NULL;
  }
  return result;
}
