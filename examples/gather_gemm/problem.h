/* One rank's part of Y = activation(X * W): the data, the arithmetic and the check. It does not
 * communicate. */
#ifndef GATHER_GEMM_PROBLEM_H
#define GATHER_GEMM_PROBLEM_H

#include "options.h"

/* All matrices are row-major. */
struct problem {
  struct options options;
  int rank, ranks;
  int columns; /* of this rank's panel of W and Y */
  float *x;    /* this rank's shard: m by its share of k */
  float *w;    /* k by `columns` */
  float *y;    /* m by `columns` */
};

/* Sums of squares over sampled rows, against a float64 product. */
struct deviation {
  double error, result;
  double unexplained, before_activation; /* the error that the wire's format does not account for */
};

/* Changes a shard in the same way as sending it to another rank would. */
typedef void (*round_trip_fn)(const struct problem *problem, float *shard, int owner);

/* Returns zeroed memory whose pages have been touched, so that no timed run takes page faults.
 * Exits on failure. */
void *allocate(size_t bytes);

struct problem problem_create(const struct options *options, int rank, int ranks);
void problem_destroy(struct problem *problem);

/* The elements in that rank's shard of X. */
size_t problem_shard_size(const struct problem *problem, int owner);

/* Adds one shard's product to Y. The first overwrites Y, and the last applies the activation. */
void problem_multiply(struct problem *problem, const float *shard, int owner, bool first,
                      bool last);

struct deviation problem_check(const struct problem *problem, round_trip_fn round_trip);

#endif
