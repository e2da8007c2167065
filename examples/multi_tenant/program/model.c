#include "program/model.h"

#include <cblas.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "program/workload.h"

enum { TILE_ROWS = 32, ROWS = LAYER_TILES * TILE_ROWS, SIDE = 256, ACTIVATIONS = ROWS * SIDE };

static void fill(float *values, int count, uint64_t rng, double scale) {
  for (int i = 0; i < count; i++) values[i] = (float)((2 * random_uniform(&rng) - 1) * scale);
}

mcclResult_t model_create(struct model *model, mcclComm_t comm, int rank, int ranks) {
  *model = (struct model){.comm = comm, .inner_start = SIDE * rank / ranks};
  model->inner_count = SIDE * (rank + 1) / ranks - model->inner_start;
  void *memory;
  mcclResult_t result = mcclMemAlloc(&memory, (SIDE * SIDE + 3 * ACTIVATIONS) * sizeof(float));
  if (result != mcclSuccess) return error_from_mccl(result);
  model->weights = memory;
  model->input = model->weights + SIDE * SIDE;
  model->outputs[0] = model->input + ACTIVATIONS;
  model->outputs[1] = model->outputs[0] + ACTIVATIONS;
  /* Scaled so that a layer keeps the size of its input. */
  fill(model->weights, SIDE * SIDE, 1, sqrt(3.0 / SIDE));
  fill(model->input, ACTIVATIONS, 2, 1);
  for (int i = 0; i < MAX_LAYERS; i++)
    model->products[i] = (struct product){
        model, i == 0 ? model->input : model->outputs[(i - 1) % 2], model->outputs[i % 2]};
  return mcclSuccess;
}

void model_destroy(struct model *model) { mcclMemFree(model->weights); }

static void multiply_tile(void *context, int tile) {
  const struct product *product = context;
  const struct model *model = product->model;
  int start = tile * TILE_ROWS * SIDE;
  cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, TILE_ROWS, SIDE, model->inner_count, 1,
              product->x + start + model->inner_start, SIDE,
              model->weights + model->inner_start * SIDE, SIDE, 0, product->y + start, SIDE);
}

mcclResult_t model_serve(struct model *model, struct tenant *tenant, int layers,
                         int64_t deadline_ns) {
  mcclResult_t result = mcclSuccess;
  for (int i = 0; i < layers && result == mcclSuccess; i++) {
    struct product *product = &model->products[i];
    struct layer layer = {.tiles = {multiply_tile, product, LAYER_TILES},
                          .deadline_ns = deadline_ns,
                          .work = 1,
                          .remaining_work = layers - i,
                          .keep_engines = !model->comm && i + 1 < layers,
                          .comm = model->comm};
    result = tenant_launch(tenant, &layer);
    if (result == mcclSuccess && model->comm)
      result = error_from_mccl(mcclAllReduce(product->y, product->y, ACTIVATIONS, mcclFloat32,
                                             mcclSum, model->comm, tenant->stream));
  }
  return result == mcclSuccess ? tenant_synchronize(tenant) : result;
}

static double error_of_row(const struct model *model, int layers, int row) {
  double x[SIDE];
  for (int i = 0; i < SIDE; i++) x[i] = model->input[row * SIDE + i];
  for (int layer = 0; layer < layers; layer++) {
    double y[SIDE] = {0};
    for (int i = 0; i < SIDE; i++)
      for (int j = 0; j < SIDE; j++) y[j] += x[i] * model->weights[i * SIDE + j];
    memcpy(x, y, sizeof x);
  }
  double squares = 0;
  for (int j = 0; j < SIDE; j++)
    squares += pow(x[j] - model->products[layers - 1].y[row * SIDE + j], 2);
  return sqrt(squares / SIDE);
}

mcclResult_t model_check(const struct model *model, int layers) {
  for (int row = 0; row < ROWS; row += TILE_ROWS + 1) {
    double error = error_of_row(model, layers, row);
    if (!(error < 1e-4)) return error_set(mcclInternalError, "row %d is wrong by %g", row, error);
  }
  return mcclSuccess;
}
