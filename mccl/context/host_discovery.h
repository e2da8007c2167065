/* The part of start-up in which ranks find out who shares a machine, and who shares memory. It runs
 * on the thread that starts the context. */
#ifndef MCCL_CONTEXT_HOST_DISCOVERY_H
#define MCCL_CONTEXT_HOST_DISCOVERY_H

#include "mccl/bootstrap/bootstrap.h"
#include "mccl/plan/tuning.h"
#include "transport/shm/shm.h"

struct host_discovery {
  int *leaders;                     /* by rank: the lowest rank with which it shares memory */
  bool oversubscribed;              /* this machine has more ranks than cores for them */
  struct job_conditions conditions; /* the same on all ranks */
  int threads;                      /* that share a large call; the same on all ranks */

  /* What shm_enter needs. The segment is -1 for a rank that is alone. */
  int segment, doorbell;
  struct shm_options shm;
  int *member_of; /* by rank: its number in the segment; -1 if it shares none with this rank */
};

/* A collective over `bootstrap`. Free the result also if it fails. */
mcclResult_t host_discovery_run(struct host_discovery *discovery, struct bootstrap *bootstrap,
                                const struct membership *membership,
                                const struct settings *settings);
/* Closes the descriptors that have not been set to -1. */
void host_discovery_free(struct host_discovery *discovery);

#endif
