/* What the variables of torchrun, Open MPI, MPICH or Slurm say. Any thread may call. */
#ifndef MCCL_BOOTSTRAP_LAUNCHER_H
#define MCCL_BOOTSTRAP_LAUNCHER_H

#include <mccl.h>
#include <stdbool.h>

enum { LAUNCHER_TEXT_BYTES = 256 };

struct launch {
  int rank, ranks;
  enum { RANKS_ANYWHERE, RANKS_ALL_LOCAL, RANKS_SPREAD } placement;
  char master_address[LAUNCHER_TEXT_BYTES]; /* empty if unset */
  int master_port;                          /* 0 if unset */
  /* Tells this job from the user's others on this host. Empty if the launcher has no such name. */
  char job[LAUNCHER_TEXT_BYTES];
};

/* A launcher that runs inside another's allocation wins over it. */
mcclResult_t launcher_read(struct launch *launch);

#endif
