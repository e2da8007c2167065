/* What a tenant computes: a chain of products Y = X * W, each split into tiles of rows.
 *
 * In a tenant of several ranks, each multiplies its own part of the inner dimension, and an
 * all-reduce sums the parts between layers. */
#ifndef PROGRAM_MODEL_H
#define PROGRAM_MODEL_H

#include "engines/tenant.h"

enum { MAX_LAYERS = 16 };

struct product {
  const struct model *model;
  const float *x;
  float *y;
};

struct model {
  mcclComm_t comm; /* NULL for a single rank */
  int inner_start, inner_count;
  float *weights, *input, *outputs[2];
  struct product products[MAX_LAYERS];
};

mcclResult_t model_create(struct model *model, mcclComm_t comm, int rank, int ranks);
void model_destroy(struct model *model);

/* Serves one request, and returns when it is done. */
mcclResult_t model_serve(struct model *model, struct tenant *tenant, int layers,
                         int64_t deadline_ns);

/* Compares a row from each tile of the last request's answer with a plain calculation. */
mcclResult_t model_check(const struct model *model, int layers);

#endif
