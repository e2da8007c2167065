/* Jobs started by Open MPI's and MPICH's mpirun, and with the variables of Slurm's srun. The real
 * launchers listen on every interface, so even on one host they run in a test network. */
#include <stdlib.h>
#include <unistd.h>

#include "tests/support/bulk.h"
#include "tests/support/container.h"
#include "tests/support/launch.h"

#define OPEN_MPI "mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none"

static void mpirun_needs_no_setting_on_one_host(struct rank *self) {
  launch(TEXT("%s -n 3", (const char *)self->job->argument), 0, 3, 3);
}

static void stale_variables_of_a_job_of_one_are_refused(struct rank *self) {
  setenv("RANK", "0", 1);
  setenv("WORLD_SIZE", "1", 1);
  launch_in_vain(TEXT("%s -n 2", (const char *)self->job->argument), "WORLD_SIZE=1", "_SIZE=2");
}

static void a_pmi_port_inside_slurm_is_refused(struct rank *self) {
  (void)self;
  setenv("SLURM_PROCID", "0", 1);
  setenv("SLURM_NTASKS", "1", 1);
  launch_in_vain("mpirun.mpich -launcher fork -pmi-port -n 2", "SLURM_NTASKS", "-pmi-port");
}

/* Each rank has a parent of its own, which has closed the socket to the launcher. */
static void a_wrapper_may_close_the_launchers_descriptor(struct rank *self) {
  (void)self;
  launch("mpirun.mpich -n 3 bash -c 'exec {PMI_FD}>&-; \"$@\"; exit' wrapper", 0, 3, 3);
}

/* Both launchers have the same pid. One job's rank 0 waits while the other's rank 1 comes. */
static void launchers_in_containers_keep_their_ranks_apart(struct rank *self) {
  const char *delays = self->index ? "1 0.5" : "0 1.5";
  container_mount_tmpfs("/dev/shm", 64 * MI);
  setenv("TMPDIR", "/dev/shm", 1);
  container_hide_processes();
  setenv(LAUNCH_JOB_VARIABLE, TEXT("%d", self->index), 1);
  launch(TEXT("%s -n 2 bash -c 'delays=(%s); sleep ${delays[${PMI_RANK:-$OMPI_COMM_WORLD_RANK}]}; "
              "exec \"$@\"' wrapper",
              (const char *)self->job->argument, delays),
         0, 2, 2);
}

/* Writes a stand-in for ssh that runs its command on host 1, and names it in $REMOTE_SHELL. */
static void make_remote_shell(struct rank *self) {
  const char *path = TEXT("%s/remote-shell", self->directory);
  write_file(path,
             TEXT("#!/bin/sh\nshift\n"
                  "exec nsenter --net=/proc/%d/fd/%d unshare --uts sh -c \"hostname node1; $*\"\n",
                  self->network->owner, self->network->namespaces[1]),
             0700);
  setenv("REMOTE_SHELL", path, 1);
}

static void mpirun_spans_hosts_given_an_address_and_a_key(struct rank *self) {
  if (self->index != 0) return;
  make_remote_shell(self);
  rank_set_file(self, "MCCL_KEY_FILE", TESTNET_KEY);
  setenv("MASTER_ADDR", "node0", 1);
  setenv("MASTER_PORT", "29500", 1);
  launch(self->job->argument, 0, 4, 4);
}

static const char open_mpi_on_two_hosts[] =
    OPEN_MPI " --mca plm_rsh_agent \"$REMOTE_SHELL\" --host node0:2,node1:2"
             " -x MASTER_ADDR -x MASTER_PORT -x MCCL_KEY_FILE -n 4";
static const char mpich_on_two_hosts[] =
    "mpirun.mpich -launcher rsh -launcher-exec \"$REMOTE_SHELL\" -hosts node0:2,node1:2 -n 4";

/* As srun's manual lists them, for two tasks on each node. */
static void set_slurm_variables(struct rank *self) {
  int nodes = self->ranks / 2;
  setenv("SLURM_JOB_ID", TEXT("%d", getppid()), 1);
  setenv("SLURM_STEP_ID", "0", 1);
  setenv("SLURM_PROCID", TEXT("%d", self->index), 1);
  setenv("SLURM_LOCALID", TEXT("%d", self->index % 2), 1);
  setenv("SLURM_NODEID", TEXT("%d", self->index / 2), 1);
  setenv("SLURM_NTASKS", TEXT("%d", self->ranks), 1);
  setenv("SLURM_STEP_NUM_TASKS", TEXT("%d", self->ranks), 1);
  setenv("SLURM_JOB_NUM_NODES", TEXT("%d", nodes), 1);
  setenv("SLURM_NNODES", TEXT("%d", nodes), 1);
  setenv("SLURM_STEP_NUM_NODES", TEXT("%d", nodes), 1);
}

static void sruns_variables_give_rank_and_size(struct rank *self) {
  if (self->network) {
    FAILS(mcclCommInitFromEnv(&self->comm, NULL), ANY_ERROR, "MASTER_ADDR");
    setenv("SLURM_STEP_NODELIST", "10.77.0.[1-2]", 1);
    rank_set_file(self, "MCCL_KEY_FILE", TESTNET_KEY);
  }
  int rank;
  OK(mcclCommInitFromEnv(&self->comm, NULL));
  OK(mcclCommUserRank(self->comm, &rank));
  CHECK_EQUAL(rank, self->index);
  OK(checked_all_reduce(self->comm, 100 * KI, 0));
}

int main(int argc, char **argv) {
  launch_serve_as_rank(argc, argv);
  const struct CMUnitTest tests[] = {
      ON_UDP(mpirun_needs_no_setting_on_one_host, ON_HOSTS(1), .argument = OPEN_MPI),
      ON_UDP(mpirun_needs_no_setting_on_one_host, ON_HOSTS(1), .argument = "mpirun.mpich"),
      ON_UDP(stale_variables_of_a_job_of_one_are_refused, ON_HOSTS(1), .argument = OPEN_MPI),
      ON_UDP(stale_variables_of_a_job_of_one_are_refused, ON_HOSTS(1), .argument = "mpirun.mpich"),
      ON_UDP(a_pmi_port_inside_slurm_is_refused, ON_HOSTS(1)),
      ON_UDP(a_wrapper_may_close_the_launchers_descriptor, ON_HOSTS(1)),
      ON_MIX(launchers_in_containers_keep_their_ranks_apart, ON_HOSTS(2), .hosts = "00",
             .argument = OPEN_MPI),
      ON_MIX(launchers_in_containers_keep_their_ranks_apart, ON_HOSTS(2), .hosts = "00",
             .argument = "mpirun.mpich"),
      ON_UDP(mpirun_spans_hosts_given_an_address_and_a_key, ON_HOSTS(2),
             .argument = open_mpi_on_two_hosts),
      ON_UDP(mpirun_spans_hosts_given_an_address_and_a_key, ON_HOSTS(2),
             .argument = mpich_on_two_hosts),
      ON_SHM(sruns_variables_give_rank_and_size, .ranks = 2, .manual_start = true,
             .prepare = set_slurm_variables),
      ON_MIX(sruns_variables_give_rank_and_size, .ranks = 4, .manual_start = true,
             .prepare = set_slurm_variables, .network.rails = 1),
  };
  return RUN_TESTS(tests, argc, argv);
}
