#include "mccl/bootstrap/launcher.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "mccl/base/error.h"

enum { MAX_NAMES = 3 };

/* Of each list of names, the first that is set counts; `job` joins all that are. */
struct launcher {
  const char *mark; /* also has to be set; may be NULL */
  const char *rank, *ranks[MAX_NAMES];
  const char *local_ranks[MAX_NAMES], *hosts[MAX_NAMES];
  const char *job[MAX_NAMES];
  bool has_proxy; /* PMI_FD leads to one process for all of the job's ranks on the host */
};

/* Innermost first. Slurm sets the PMI variables too, but says nothing of hosts in them. */
static const struct launcher launchers[] = {
    {.rank = "RANK", .ranks = {"WORLD_SIZE"}, .local_ranks = {"LOCAL_WORLD_SIZE"}},
    {.rank = "OMPI_COMM_WORLD_RANK",
     .ranks = {"OMPI_COMM_WORLD_SIZE"},
     .local_ranks = {"OMPI_COMM_WORLD_LOCAL_SIZE"},
     .job = {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "PMIX_SERVER_TMPDIR"}},
    {.mark = "MPI_LOCALNRANKS",
     .rank = "PMI_RANK",
     .ranks = {"PMI_SIZE"},
     .local_ranks = {"MPI_LOCALNRANKS"},
     .has_proxy = true},
    {.rank = "SLURM_PROCID",
     .ranks = {"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS", "SLURM_NPROCS"},
     .hosts = {"SLURM_STEP_NUM_NODES", "SLURM_NNODES", "SLURM_JOB_NUM_NODES"},
     .job = {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
    {.rank = "PMI_RANK", .ranks = {"PMI_SIZE"}},
};

static const char blanks[] = " \t\r\n";

/* Without leading blanks; NULL if nothing else is there. */
static const char *variable(const char *name) {
  const char *text = name ? getenv(name) : NULL;
  if (text) text += strspn(text, blanks);
  return text && *text ? text : NULL;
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

static void read_job(const struct launcher *launcher, struct launch *launch) {
  for (int i = 0; i < MAX_NAMES; i++) {
    const char *text = variable(launcher->job[i]);
    size_t used = strlen(launch->job);
    if (text) snprintf(launch->job + used, sizeof launch->job - used, "%s;", text);
  }
  const char *pmi = launcher->has_proxy ? variable("PMI_FD") : NULL;
  struct ucred proxy;
  socklen_t size = sizeof proxy;
  if (pmi && getsockopt((int)strtol(pmi, NULL, 10), SOL_SOCKET, SO_PEERCRED, &proxy, &size) == 0)
    snprintf(launch->job, sizeof launch->job, "process %d", proxy.pid);
}

static mcclResult_t read_master(struct launch *launch) {
  const char *text = variable("MASTER_ADDR");
  size_t size = text ? strlen(text) : 0;
  while (size > 0 && strchr(blanks, text[size - 1])) size--;
  if (size >= sizeof launch->master_address)
    return error_raise(mcclInvalidArgument, "MASTER_ADDR is too long for a host name: %zu bytes",
                       size);
  bool bracketed = size > 2 && text[0] == '[' && text[size - 1] == ']';
  if (size > 0) memcpy(launch->master_address, text + bracketed, bracketed ? size - 2 : size);
  return read_number("MASTER_PORT", 0, UINT16_MAX, &launch->master_port);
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
  read_job(launcher, launch);
  return result;
}

mcclResult_t launcher_read(struct launch *launch) {
  memset(launch, 0, sizeof *launch);
  const char *set = NULL, *unset = NULL;
  for (size_t i = 0; i < sizeof launchers / sizeof *launchers; i++) {
    const struct launcher *launcher = &launchers[i];
    if (launcher->mark && !variable(launcher->mark)) continue;
    const char *ranks = first_set(launcher->ranks);
    if (variable(launcher->rank) && ranks) return read_launcher(launcher, launch);
    if (set || (!ranks && !variable(launcher->rank))) continue;
    set = ranks ? ranks : launcher->rank;
    unset = ranks ? launcher->rank : launcher->ranks[0];
  }
  const char *fix = "start the program with `mccl run -n N`, torchrun, mpirun or srun";
  if (set) return error_raise(mcclInvalidUsage, "%s is set but %s is not: %s", set, unset, fix);
  return error_raise(mcclInvalidUsage,
                     "no launcher has set this process's rank: %s, or set RANK, WORLD_SIZE, "
                     "MASTER_ADDR and MASTER_PORT",
                     fix);
}
