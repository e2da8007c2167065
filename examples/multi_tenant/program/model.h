/* What a tenant computes for each request: a list of layers, each split into tiles. */
#ifndef PROGRAM_MODEL_H
#define PROGRAM_MODEL_H

#include "engines/tenant.h"
#include "program/workload.h"

/* The error that the rounding of float32 may cause in an answer, whose values are about 1. */
#define MODEL_TOLERANCE 1e-4

struct model_layer {
  struct tiles tiles;
  double work;
  float *partial; /* with several ranks, `partial_count` values that are summed over them */
  size_t partial_count;
};

struct model {
  mcclComm_t comm; /* NULL for a single rank */
  void *state;     /* from mcclMemAlloc */
  int count;
  struct model_layer layers[MAX_LAYERS];
  /* Checks the answer to the last request. */
  mcclResult_t (*check)(const struct model *model);
};

/* A chain of `depth` products Y = X * W, in tiles of rows. In a tenant of several ranks, each
 * multiplies its own part of the inner dimension. */
mcclResult_t model_create_chain(struct model *model, int depth, mcclComm_t comm, int rank,
                                int ranks);
/* A transformer encoder with the shapes of all-MiniLM-L6-v2, for a text of `tokens`. */
mcclResult_t model_create_minilm(struct model *model, int tokens);
void model_destroy(struct model *model);

/* Serves one request, and returns when it is done. A tenant of one rank then still holds its
 * engines: see tenant_wait. */
mcclResult_t model_serve(const struct model *model, struct tenant *tenant, int64_t arrival_ns,
                         int64_t deadline_ns);

/* Fills `values` with uniform random numbers between -scale and scale. */
void model_fill(float *values, size_t count, uint64_t seed, double scale);

#endif
