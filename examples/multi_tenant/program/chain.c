/* The synthetic model: equal products, whose data fits in the caches. */
#include <cblas.h>
#include <math.h>
#include <string.h>

#include "program/model.h"

enum { TILE_ROWS = 32, ROWS = LAYER_TILES * TILE_ROWS, SIDE = 256, ACTIVATIONS = ROWS * SIDE };

struct product {
  const struct chain *chain;
  const float *x;
  float *y;
};

struct chain {
  float weights[SIDE * SIDE], input[ACTIVATIONS], outputs[2][ACTIVATIONS];
  int inner_start, inner_count;
  struct product products[MAX_LAYERS];
};

static void multiply_tile(void *context, int tile) {
  const struct product *product = context;
  const struct chain *chain = product->chain;
  int start = tile * TILE_ROWS * SIDE;
  cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, TILE_ROWS, SIDE, chain->inner_count, 1,
              product->x + start + chain->inner_start, SIDE,
              chain->weights + chain->inner_start * SIDE, SIDE, 0, product->y + start, SIDE);
}

static double error_of_row(const struct chain *chain, int depth, int row) {
  double x[SIDE];
  for (int i = 0; i < SIDE; i++) x[i] = chain->input[row * SIDE + i];
  for (int layer = 0; layer < depth; layer++) {
    double y[SIDE] = {0};
    for (int i = 0; i < SIDE; i++)
      for (int j = 0; j < SIDE; j++) y[j] += x[i] * chain->weights[i * SIDE + j];
    memcpy(x, y, sizeof x);
  }
  double squares = 0;
  for (int j = 0; j < SIDE; j++)
    squares += pow(x[j] - chain->products[depth - 1].y[row * SIDE + j], 2);
  return sqrt(squares / SIDE);
}

/* Compares a row from each tile with a plain calculation. */
static mcclResult_t check(const struct model *model) {
  for (int row = 0; row < ROWS; row += TILE_ROWS + 1) {
    double error = error_of_row(model->state, model->count, row);
    if (!(error < MODEL_TOLERANCE))
      return error_set(mcclInternalError, "row %d is wrong by %g", row, error);
  }
  return mcclSuccess;
}

mcclResult_t model_create_chain(struct model *model, int depth, mcclComm_t comm, int rank,
                                int ranks) {
  *model = (struct model){.comm = comm, .count = depth, .check = check};
  mcclResult_t result = mcclMemAlloc(&model->state, sizeof(struct chain));
  if (result != mcclSuccess) return error_from_mccl(result);
  struct chain *chain = model->state;
  chain->inner_start = SIDE * rank / ranks;
  chain->inner_count = SIDE * (rank + 1) / ranks - chain->inner_start;
  /* Scaled so that a layer keeps the size of its input. */
  model_fill(chain->weights, (size_t)SIDE * SIDE, 1, sqrt(3.0 / SIDE));
  model_fill(chain->input, ACTIVATIONS, 2, 1);
  for (int i = 0; i < depth; i++) {
    struct product *product = &chain->products[i];
    *product = (struct product){chain, i == 0 ? chain->input : chain->outputs[(i - 1) % 2],
                                chain->outputs[i % 2]};
    model->layers[i] =
        (struct model_layer){{multiply_tile, product, LAYER_TILES}, 1, product->y, ACTIVATIONS};
  }
  return mcclSuccess;
}
