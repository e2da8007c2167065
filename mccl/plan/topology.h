/* Builds the topology that algorithms see. */
#ifndef MCCL_PLAN_TOPOLOGY_H
#define MCCL_PLAN_TOPOLOGY_H

#include "mccl/plan/plan.h"

/* `leaders` gives, for each rank, the lowest rank of its host. Returns false if it runs out of
 * memory. */
bool topology_init(struct topology *topology, int rank, int ranks, const int *leaders);
void topology_free(struct topology *topology);

#endif
