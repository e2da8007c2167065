/* What the variables of torchrun, Open MPI, MPICH or Slurm say. Any thread may call. */
#ifndef MCCL_BOOTSTRAP_LAUNCHER_H
#define MCCL_BOOTSTRAP_LAUNCHER_H

#include <mccl.h>
#include <stdbool.h>

enum { LAUNCHER_HOST_BYTES = 256, LAUNCHER_IDS_BYTES = 2048 };

/* Text that is not set is empty. */
struct launch {
  int rank, ranks;
  enum { RANKS_ANYWHERE, RANKS_ALL_LOCAL, RANKS_SPREAD } placement;
  char master_address[LAUNCHER_HOST_BYTES];
  const char *master_variable; /* the one from which that address comes */
  int master_port;             /* 0 if unset */
  int default_port;            /* to use in its place, if the launcher yields one; otherwise 0 */

  /* These come only from the launcher that gave the rank. The first is the same on all hosts. The
   * second holds only for this host, where it tells apart launchers that have the same ids. */
  char job_ids[LAUNCHER_IDS_BYTES], local_ids[LAUNCHER_IDS_BYTES];
  char release_0_1_ids[LAUNCHER_IDS_BYTES]; /* release 0.1 names its socket after these */
  bool has_proxy;                           /* MPICH's, which starts all ranks of this host */
  /* Slurm's variables describe an allocation, as in a batch script, and not a step of srun. */
  bool lacks_srun;
};

/* A launcher that runs inside another's allocation wins over it. It is an error if the winner gives
 * a job of one, perhaps from stale variables, while another has started several processes. */
mcclResult_t launcher_read(struct launch *launch);

#endif
