/* What the libraries in this process mean for the layer. */
#ifndef MCCL_MPI_LIBRARIES_H
#define MCCL_MPI_LIBRARIES_H

#include <stdbool.h>

/* Ends the process, with a message, if the program uses an MPI of another family than the one that
 * the layer was built for. Their handles differ in size, so calls could not even be passed on. */
void libraries_require_same_mpi(void);
/* The same for a process that finds itself alone in MPI_COMM_WORLD, if the other family's launcher
 * has started several. mpi4py takes whichever MPI is already loaded, so under the wrong layer each
 * of its ranks would run as a job of its own. */
void libraries_require_same_launcher(void);

/* The MPI must have been initialised. */
bool libraries_mpi_supports_gpus(void);
bool libraries_have_gpu_runtime(void);

#endif
