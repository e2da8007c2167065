#include "problem.h"

#include <cblas.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
  PANEL_ROWS = 512, /* so that a panel of Y is still in the cache for the activation */
  SAMPLED_ROWS = 8,
};

void *allocate(size_t bytes) {
  void *memory = malloc(bytes + 1);
  if (!memory) {
    fprintf(stderr, "gather_gemm: cannot allocate %zu bytes: choose a smaller shape\n", bytes);
    exit(EXIT_FAILURE);
  }
  explicit_bzero(memory, bytes);
  return memory;
}

/* Where a rank's share of `total` columns starts. Shares differ by at most one. */
static int share_start(const struct problem *problem, int total, int rank) {
  return (int)((long)total * rank / problem->ranks);
}

static int share_width(const struct problem *problem, int total, int rank) {
  return share_start(problem, total, rank + 1) - share_start(problem, total, rank);
}

/* A value in [-1, 1) that any rank can compute, so the check needs nothing from the others. */
static float entry(char matrix, int row, int column) {
  uint64_t hash = (uint64_t)matrix << 56 | (uint64_t)row << 28 | (uint64_t)column;
  for (int round = 0; round < 2; round++) hash = (hash ^ hash >> 31) * 0x9e3779b97f4a7c15U;
  return (float)(hash >> 40) * 0x1p-23F - 1;
}

static float *make_columns(char matrix, int rows, int start, int width, float scale) {
  float *values = allocate((size_t)rows * (size_t)width * sizeof *values);
  float *next = values;
  for (int row = 0; row < rows; row++)
    for (int column = start; column < start + width; column++)
      *next++ = entry(matrix, row, column) * scale;
  return values;
}

static float *make_shard(const struct problem *problem, int owner) {
  int k = problem->options.k;
  return make_columns('x', problem->options.m, share_start(problem, k, owner),
                      share_width(problem, k, owner), 1);
}

struct problem problem_create(const struct options *options, int rank, int ranks) {
  /* One thread a rank, unless the user has asked for more. */
  if (!getenv("OPENBLAS_NUM_THREADS")) openblas_set_num_threads(1);
  struct problem problem = {.options = *options, .rank = rank, .ranks = ranks};
  int k = options->k;
  problem.columns = share_width(&problem, options->n, rank);
  problem.x = make_shard(&problem, rank);
  /* Scaled so that Y is about 1, where the activations are most nonlinear. */
  problem.w = make_columns('w', k, share_start(&problem, options->n, rank), problem.columns,
                           3 / sqrtf((float)k));
  problem.y = allocate((size_t)options->m * (size_t)problem.columns * sizeof(float));
  return problem;
}

void problem_destroy(struct problem *problem) {
  free(problem->x);
  free(problem->w);
  free(problem->y);
}

size_t problem_shard_size(const struct problem *problem, int owner) {
  return (size_t)problem->options.m * (size_t)share_width(problem, problem->options.k, owner);
}

static double activate(enum activation activation, double value) {
  switch (activation) {
  case ACTIVATION_RELU: return value > 0 ? value : 0;
  case ACTIVATION_GELU: return value * (1 + erf(value * M_SQRT1_2)) / 2;
  case ACTIVATION_SILU: return value / (1 + exp(-value));
  default: return value;
  }
}

void problem_multiply(struct problem *problem, const float *shard, int owner, bool first,
                      bool last) {
  int m = problem->options.m;
  int columns = problem->columns;
  int depth = share_width(problem, problem->options.k, owner);
  const float *w =
      problem->w + (size_t)share_start(problem, problem->options.k, owner) * (size_t)columns;
  int panel_rows = last ? PANEL_ROWS : m;
  for (int row = 0; row < m && columns > 0; row += panel_rows) {
    int rows = m - row < panel_rows ? m - row : panel_rows;
    float *y = problem->y + (size_t)row * (size_t)columns;
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, rows, columns, depth, 1,
                shard + (size_t)row * (size_t)depth, depth > 0 ? depth : 1, w, columns,
                first ? 0 : 1, y, columns);
    for (size_t i = 0; last && i < (size_t)rows * (size_t)columns; i++)
      y[i] = (float)activate(problem->options.activation, y[i]);
  }
}

static size_t sampled_row(const struct problem *problem, int sample) {
  return (size_t)(problem->options.m - 1) * (size_t)sample / (SAMPLED_ROWS - 1);
}

/* Adds what one owner's shard gives to the sampled rows, which `sums` holds one after another. */
static void add_samples(const struct problem *problem, const float *shard, int owner,
                        double *sums) {
  size_t columns = (size_t)problem->columns;
  size_t depth = (size_t)share_width(problem, problem->options.k, owner);
  const float *w = problem->w + (size_t)share_start(problem, problem->options.k, owner) * columns;
  for (int sample = 0; sample < SAMPLED_ROWS; sample++, sums += columns) {
    const float *x = shard + sampled_row(problem, sample) * depth;
    for (size_t inner = 0; inner < depth; inner++)
      for (size_t c = 0; c < columns; c++) sums[c] += (double)x[inner] * w[inner * columns + c];
  }
}

struct deviation problem_check(const struct problem *problem, round_trip_fn round_trip) {
  const struct options *options = &problem->options;
  size_t columns = (size_t)problem->columns;
  double *exact = allocate(SAMPLED_ROWS * columns * sizeof *exact);
  double *expected = allocate(SAMPLED_ROWS * columns * sizeof *expected);
  for (int owner = 0; owner < problem->ranks; owner++) {
    float *shard = make_shard(problem, owner);
    add_samples(problem, shard, owner, exact);
    if (owner != problem->rank) round_trip(problem, shard, owner);
    add_samples(problem, shard, owner, expected);
    free(shard);
  }
  struct deviation sums = {0};
  for (size_t i = 0; i < SAMPLED_ROWS * columns; i++) {
    double y = problem->y[sampled_row(problem, (int)(i / columns)) * columns + i % columns];
    double result = activate(options->activation, exact[i]);
    sums.error += pow(y - result, 2);
    sums.result += pow(result, 2);
    sums.unexplained += pow(y - activate(options->activation, expected[i]), 2);
    sums.before_activation += pow(exact[i], 2);
  }
  free(exact);
  free(expected);
  return sums;
}
