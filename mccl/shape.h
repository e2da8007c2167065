/* Builds the shape that algorithms see. */
#ifndef MCCL_SHAPE_H
#define MCCL_SHAPE_H

#include "mccl/plan.h"

/* `leaders` gives, for each rank, the lowest rank of its host. False if memory is short. */
bool shape_init(struct shape *shape, int rank, int ranks, const int *leaders);
void shape_free(struct shape *shape);

#endif
