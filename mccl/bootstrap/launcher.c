#include "mccl/bootstrap/launcher.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "mccl/base/error.h"
#include "mccl/bootstrap/slurm.h"

enum { MAX_NAMES = 5 };

/* Of each list of names, the first that is set counts, except that all ids are joined. */
struct launcher {
  const char *mark; /* also has to be set; may be NULL */
  const char *rank, *ranks[MAX_NAMES];
  const char *local_ranks[MAX_NAMES], *hosts[MAX_NAMES];
  const char *job_ids[MAX_NAMES], *local_ids[MAX_NAMES], *release_0_1_ids[MAX_NAMES];
};

enum { TORCHRUN, OPEN_MPI, MPICH, SLURM, OTHER_PMI, LAUNCHERS };

/* Innermost first. Slurm sets the PMI variables too, but says nothing of hosts in them.
 *
 * torchrun's restart count is no id, because it differs between hosts. Open MPI derives its job id
 * from its pid, which two containers can share, but it also sets a random key, and its local
 * server's port is unique in the network namespace. */
static const struct launcher launchers[LAUNCHERS] = {
    [TORCHRUN] = {.rank = "RANK",
                  .ranks = {"WORLD_SIZE"},
                  .local_ranks = {"LOCAL_WORLD_SIZE"},
                  .job_ids = {"TORCHELASTIC_RUN_ID"}},
    [OPEN_MPI] = {.rank = "OMPI_COMM_WORLD_RANK",
                  .ranks = {"OMPI_COMM_WORLD_SIZE"},
                  .local_ranks = {"OMPI_COMM_WORLD_LOCAL_SIZE"},
                  .job_ids = {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid",
                              "OMPI_MCA_orte_precondition_transports"},
                  .local_ids = {"PMIX_SERVER_TMPDIR", "PMIX_SERVER_URI2", "PMIX_SERVER_URI21",
                                "PMIX_SERVER_URI4", "OMPI_MCA_orte_local_daemon_uri"},
                  .release_0_1_ids = {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid",
                                      "PMIX_SERVER_TMPDIR"}},
    [MPICH] = {.mark = "MPI_LOCALNRANKS",
               .rank = "PMI_RANK",
               .ranks = {"PMI_SIZE"},
               .local_ranks = {"MPI_LOCALNRANKS"}},
    [SLURM] = {.rank = "SLURM_PROCID",
               .ranks = {"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS", "SLURM_NPROCS"},
               .hosts = {"SLURM_STEP_NUM_NODES", "SLURM_NNODES", "SLURM_JOB_NUM_NODES"},
               .job_ids = {"SLURM_JOB_ID", "SLURM_STEP_ID"},
               .release_0_1_ids = {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
    [OTHER_PMI] = {.rank = "PMI_RANK", .ranks = {"PMI_SIZE"}},
};

static const char blanks[] = " \t\r\n";

/* Without leading blanks; NULL if nothing else is there. */
static const char *variable(const char *name) {
  const char *text = name ? getenv(name) : NULL;
  if (text) text += strspn(text, blanks);
  return text && *text ? text : NULL;
}

/* Of a variable's value, without trailing blanks. */
static size_t trimmed_size(const char *text) {
  size_t size = text ? strlen(text) : 0;
  while (size > 0 && strchr(blanks, text[size - 1])) size--;
  return size;
}

/* 0 unless the variable begins with a number. */
static unsigned long number_in(const char *name) {
  const char *text = variable(name);
  return text && *text != '-' ? strtoul(text, NULL, 10) : 0;
}

static const char *first_set(const char *const names[MAX_NAMES]) {
  for (int i = 0; i < MAX_NAMES; i++)
    if (variable(names[i])) return names[i];
  return NULL;
}

/* Leaves `value` alone if the variable is not set. */
static mcclResult_t read_number(const char *name, int least, int most, int *value) {
  const char *text = variable(name);
  if (!text) return mcclSuccess;
  char *end;
  long number = strtol(text, &end, 10);
  if (end == text || end[strspn(end, blanks)] != '\0' || number < least || number > most)
    return error_raise(mcclInvalidArgument, "%s=\"%.40s\" is not a whole number from %d to %d",
                       name, text, least, most);
  *value = (int)number;
  return mcclSuccess;
}

static mcclResult_t read_placement(const struct launcher *launcher, struct launch *launch) {
  int local_ranks = 0, hosts = 0;
  mcclResult_t result = read_number(first_set(launcher->local_ranks), 1, INT_MAX, &local_ranks);
  if (result == mcclSuccess) result = read_number(first_set(launcher->hosts), 1, INT_MAX, &hosts);
  if (launch->ranks == 1 || local_ranks >= launch->ranks || hosts == 1)
    launch->placement = RANKS_ALL_LOCAL;
  else if (local_ranks > 0 || hosts > 0)
    launch->placement = RANKS_SPREAD;
  return result;
}

static mcclResult_t join_ids(const char *const names[MAX_NAMES], char ids[LAUNCHER_IDS_BYTES]) {
  for (size_t i = 0, used = 0; i < MAX_NAMES; i++) {
    const char *text = variable(names[i]);
    size_t size = trimmed_size(text);
    if (size == 0) continue;
    if (size + 1 >= LAUNCHER_IDS_BYTES - used)
      return error_raise(mcclInvalidArgument, "%s is too long for a job's id: %zu bytes", names[i],
                         size);
    used += (size_t)snprintf(ids + used, LAUNCHER_IDS_BYTES - used, "%.*s;", (int)size, text);
  }
  return mcclSuccess;
}

static mcclResult_t read_ids(const struct launcher *launcher, struct launch *launch) {
  mcclResult_t result = join_ids(launcher->job_ids, launch->job_ids);
  if (result == mcclSuccess) result = join_ids(launcher->local_ids, launch->local_ids);
  if (result == mcclSuccess) result = join_ids(launcher->release_0_1_ids, launch->release_0_1_ids);
  /* This is torchrun's default, and must not keep out ranks that were started by hand. */
  if (strcmp(launch->job_ids, "none;") == 0) launch->job_ids[0] = '\0';
  return result;
}

static mcclResult_t read_master(struct launch *launch) {
  launch->master_variable = "MASTER_ADDR";
  const char *text = variable(launch->master_variable);
  size_t size = trimmed_size(text);
  if (size >= sizeof launch->master_address)
    return error_raise(mcclInvalidArgument, "MASTER_ADDR is too long for a host name: %zu bytes",
                       size);
  bool bracketed = size > 2 && text[0] == '[' && text[size - 1] == ']';
  if (size > 0) memcpy(launch->master_address, text + bracketed, bracketed ? size - 2 : size);
  return read_number("MASTER_PORT", 0, UINT16_MAX, &launch->master_port);
}

/* The shell of `srun --pty` is the only task of its step that runs the user's programs. */
static bool is_in_srun_step(void) {
  if (variable("SLURM_PTY_PORT")) return false;
  if (variable("SLURM_STEP_ID")) return slurm_is_srun_step(number_in("SLURM_STEP_ID"));
  return variable("SLURM_STEP_NUM_TASKS") || number_in("SLURM_PROCID") > 0;
}

static mcclResult_t read_slurm(struct launch *launch) {
  static const char *const lists[MAX_NAMES] = {"SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST",
                                               "SLURM_NODELIST"};
  launch->lacks_srun = launch->rank == 0 && launch->ranks > 1 && !is_in_srun_step();
  if (variable("SLURM_JOB_ID"))
    launch->default_port = slurm_port(number_in("SLURM_JOB_ID"), number_in("SLURM_STEP_ID"));
  const char *list = first_set(lists);
  if (launch->master_address[0] || launch->placement == RANKS_ALL_LOCAL || !list)
    return mcclSuccess;
  launch->master_variable = list;
  if (slurm_first_host(variable(list), launch->master_address, sizeof launch->master_address))
    return mcclSuccess;
  return error_raise(mcclInvalidArgument,
                     "%s=\"%.40s\" is not a list of hosts: set MASTER_ADDR to rank 0's host", list,
                     variable(list));
}

/* With -pmi-port, MPICH gives each process its rank but not the job's size. */
static mcclResult_t check_pmi_port(const char *instead) {
  if (!variable("PMI_ID") || (number_in("PMI_ID") == 0 && number_in("MPI_LOCALNRANKS") < 2))
    return mcclSuccess;
  return error_raise(mcclInvalidUsage,
                     "mpiexec has started several processes (PMI_ID=%lu), but with -pmi-port it "
                     "does not give their number%s%s%s: leave out -pmi-port",
                     number_in("PMI_ID"), instead ? ", and " : "", instead ? instead : "",
                     instead ? " describes another job" : "");
}

/* torchrun and `mccl run` set all these, and mean what they say even inside another launcher. */
static bool is_set_by_own_launcher(void) {
  return variable("TORCHELASTIC_RUN_ID") ||
         (variable("GROUP_RANK") && variable("LOCAL_WORLD_SIZE"));
}

/* Only the user knows whether the processes belong together, so neither size is guessed. */
static mcclResult_t check_alone(const struct launcher *chosen) {
  if (chosen == &launchers[TORCHRUN] && is_set_by_own_launcher()) return mcclSuccess;
  const char *size = first_set(chosen->ranks);
  for (const struct launcher *other = chosen + 1; other < launchers + LAUNCHERS; other++) {
    const char *other_size = first_set(other->ranks);
    if (!variable(other->rank) || number_in(other_size) < 2) continue;
    if (other == &launchers[SLURM] && !is_in_srun_step()) continue;
    return error_raise(
        mcclInvalidUsage,
        "%s=1 makes this process a job of its own, but %s=%lu says that it is one of "
        "several: unset %s and %s to join them, or start it with `mccl run -n 1`",
        size, other_size, number_in(other_size), chosen->rank, size);
  }
  return check_pmi_port(size);
}

static mcclResult_t read_launcher(const struct launcher *launcher, struct launch *launch) {
  mcclResult_t result = read_number(first_set(launcher->ranks), 1, MCCL_MAX_RANKS, &launch->ranks);
  if (result == mcclSuccess)
    result = read_number(launcher->rank, 0, MCCL_MAX_RANKS - 1, &launch->rank);
  if (result == mcclSuccess && launch->rank >= launch->ranks)
    result = error_raise(mcclInvalidArgument, "%s=%d is not below %s=%d: ranks count from 0",
                         launcher->rank, launch->rank, first_set(launcher->ranks), launch->ranks);
  if (result == mcclSuccess) result = read_placement(launcher, launch);
  if (result == mcclSuccess) result = read_master(launch);
  if (result == mcclSuccess) result = read_ids(launcher, launch);
  if (result == mcclSuccess && launcher == &launchers[SLURM]) result = read_slurm(launch);
  if (result == mcclSuccess && launch->ranks == 1) result = check_alone(launcher);
  if (result == mcclSuccess && launch->lacks_srun)
    result = check_pmi_port(first_set(launcher->ranks));
  launch->has_proxy = launcher == &launchers[MPICH];
  return result;
}

mcclResult_t launcher_read(struct launch *launch) {
  memset(launch, 0, sizeof *launch);
  const char *set = NULL, *unset = NULL;
  for (size_t i = 0; i < LAUNCHERS; i++) {
    const struct launcher *launcher = &launchers[i];
    if (launcher->mark && !variable(launcher->mark)) continue;
    const char *ranks = first_set(launcher->ranks);
    if (variable(launcher->rank) && ranks) return read_launcher(launcher, launch);
    if (set || (!ranks && !variable(launcher->rank))) continue;
    set = ranks ? ranks : launcher->rank;
    unset = ranks ? launcher->rank : launcher->ranks[0];
  }
  if (check_pmi_port(NULL) != mcclSuccess) return mcclInvalidUsage;
  const char *fix = "start the program with `mccl run -n N`, torchrun, mpirun or srun";
  if (set) return error_raise(mcclInvalidUsage, "%s is set but %s is not: %s", set, unset, fix);
  return error_raise(mcclInvalidUsage,
                     "no launcher has set this process's rank: %s, or set RANK, WORLD_SIZE, "
                     "MASTER_ADDR and MASTER_PORT",
                     fix);
}
