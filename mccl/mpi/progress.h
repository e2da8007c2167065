/* Keeps the MPI's own progress going while a thread waits in MCCL. Without that, a rank that has
 * posted a receive and entered a barrier would never let a large send to it finish. */
#ifndef MCCL_MPI_PROGRESS_H
#define MCCL_MPI_PROGRESS_H

#include <mccl.h>

/* Both are collectives on MPI_COMM_WORLD. */
void progress_start(void);
void progress_stop(void);

/* From now on, waits on `comm` drive the MPI. */
void progress_attach(mcclComm_t comm);
/* The same for the start-up that uses `config`. The MPI may not yet have sent the unique id on when
 * this rank's broadcast of it returns. */
void progress_attach_to_start_up(mcclConfig_t *config);

#endif
