/* Where the tasks of a Slurm step can meet without being told. Pure functions. */
#ifndef MCCL_BOOTSTRAP_SLURM_H
#define MCCL_BOOTSTRAP_SLURM_H

#include <stdbool.h>
#include <stddef.h>

/* Writes the first host of a list such as "node[07-12,15],gpu1", which is "node07". Returns false
 * if the list is malformed or the name does not fit. */
bool slurm_first_host(const char *list, char *host, size_t capacity);

/* A port for a step, below those that Linux gives to outgoing connections. */
int slurm_port(unsigned long job, unsigned long step);

/* Whether this is the number of a step that srun started, and not that of a batch script or of the
 * shell of salloc. */
bool slurm_is_srun_step(unsigned long step);

#endif
