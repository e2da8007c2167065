/* The six encoder blocks of sentence-transformers/all-MiniLM-L6-v2, with the sizes from its
 * config.json. The weights are random, and there are no biases, embeddings or pooling.
 *
 * Every request reads 42 MB of weights. So with few tokens the products are bound by memory, as
 * the normalizations always are. */
#include <cblas.h>
#include <math.h>
#include <string.h>

#include "program/model.h"

enum {
  BLOCKS = 6,
  HIDDEN = 384,
  INNER = 1536,
  HEADS = 12,
  HEAD = HIDDEN / HEADS,
  QKV = 3 * HIDDEN
};
enum { BLOCK_WEIGHTS = HIDDEN * (QKV + HIDDEN + 2 * INNER), NORMALIZED_ROWS = 4 };
_Static_assert(BLOCKS * 7 == MINILM_LAYERS, "add_block adds seven layers");

struct operands {
  int tokens, in, out; /* x is `tokens` by `in`, and y is `tokens` by `out` */
  const float *x;
  const float *other; /* the weights, `out` by `in`, or the residual */
  float *y;
};

struct minilm {
  float weights[BLOCKS][BLOCK_WEIGHTS];
  float input[MAX_TOKENS * HIDDEN], output[MAX_TOKENS * HIDDEN];
  float qkv[MAX_TOKENS * QKV], attended[MAX_TOKENS * HIDDEN], projected[MAX_TOKENS * HIDDEN];
  float middle[MAX_TOKENS * HIDDEN], expanded[MAX_TOKENS * INNER];
  struct operands operands[MINILM_LAYERS];
};

/* A tile is some columns of Y, so each weight is read once. */
static void multiply(void *context, int tile) {
  const struct operands *op = context;
  int columns = op->out / LAYER_TILES;
  int first = tile * columns;
  cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, op->tokens, columns, op->in, 1, op->x,
              op->in, op->other + first * op->in, op->in, 0, op->y + first, op->out);
}

static void multiply_gelu(void *context, int tile) {
  const struct operands *op = context;
  multiply(context, tile);
  int columns = op->out / LAYER_TILES;
  for (int token = 0; token < op->tokens; token++) {
    float *y = op->y + token * op->out + tile * columns;
    for (int i = 0; i < columns; i++) y[i] *= (1 + erff(y[i] * (float)M_SQRT1_2)) / 2;
  }
}

static void softmax(float *values, int count) {
  float greatest = -INFINITY;
  float sum = 0;
  for (int i = 0; i < count; i++) greatest = fmaxf(greatest, values[i]);
  for (int i = 0; i < count; i++) sum += values[i] = expf(values[i] - greatest);
  for (int i = 0; i < count; i++) values[i] /= sum;
}

static void attend(void *context, int head) {
  const struct operands *op = context;
  int tokens = op->tokens;
  const float *queries = op->x + head * HEAD;
  const float *keys = queries + HIDDEN;
  const float *values = keys + HIDDEN;
  float scores[MAX_TOKENS * MAX_TOKENS];
  cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, tokens, tokens, HEAD, 1 / sqrtf(HEAD),
              queries, QKV, keys, QKV, 0, scores, tokens);
  for (int token = 0; token < tokens; token++) softmax(scores + token * tokens, tokens);
  cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, tokens, HEAD, tokens, 1, scores, tokens,
              values, QKV, 0, op->y + head * HEAD, HIDDEN);
}

static void add_and_normalize(void *context, int tile) {
  const struct operands *op = context;
  for (int token = tile * NORMALIZED_ROWS;
       token < (tile + 1) * NORMALIZED_ROWS && token < op->tokens; token++) {
    int row = token * HIDDEN;
    float *y = op->y + row;
    float sum = 0;
    float squares = 0;
    for (int i = 0; i < HIDDEN; i++) {
      y[i] = op->x[row + i] + op->other[row + i];
      sum += y[i];
      squares += y[i] * y[i];
    }
    float mean = sum / HIDDEN;
    float scale = 1 / sqrtf(squares / HIDDEN - mean * mean + 1e-12F);
    for (int i = 0; i < HIDDEN; i++) y[i] = (y[i] - mean) * scale;
  }
}

/* `work` is roughly the layer's multiplications for each token. */
static void add_layer(struct model *model, void (*run)(void *, int), int tiles, int work,
                      struct operands operands) {
  struct operands *kept = &((struct minilm *)model->state)->operands[model->count];
  *kept = operands;
  model->layers[model->count++] = (struct model_layer){.tiles = {run, kept, tiles}, .work = work};
}

/* Returns the end of the weights that it takes. */
static float *add_product(struct model *model, void (*run)(void *, int), float *weights,
                          struct operands operands) {
  int count = operands.in * operands.out;
  model_fill(weights, (size_t)count, (uint64_t)model->count, sqrt(3.0 / operands.in));
  operands.other = weights;
  add_layer(model, run, LAYER_TILES, count, operands);
  return weights + count;
}

static void add_block(struct model *model, int block, int tokens) {
  struct minilm *m = model->state;
  const float *input = block == 0 ? m->input : m->output;
  float *weights = m->weights[block];
  int row_tiles = (tokens + NORMALIZED_ROWS - 1) / NORMALIZED_ROWS;
  weights = add_product(model, multiply, weights,
                        (struct operands){tokens, HIDDEN, QKV, input, NULL, m->qkv});
  add_layer(model, attend, HEADS, 2 * tokens * HIDDEN,
            (struct operands){tokens, QKV, HIDDEN, m->qkv, NULL, m->attended});
  weights = add_product(model, multiply, weights,
                        (struct operands){tokens, HIDDEN, HIDDEN, m->attended, NULL, m->projected});
  add_layer(model, add_and_normalize, row_tiles, 2 * HIDDEN,
            (struct operands){tokens, HIDDEN, HIDDEN, m->projected, input, m->middle});
  weights = add_product(model, multiply_gelu, weights,
                        (struct operands){tokens, HIDDEN, INNER, m->middle, NULL, m->expanded});
  add_product(model, multiply, weights,
              (struct operands){tokens, INNER, HIDDEN, m->expanded, NULL, m->projected});
  add_layer(model, add_and_normalize, row_tiles, 2 * HIDDEN,
            (struct operands){tokens, HIDDEN, HIDDEN, m->projected, m->middle, m->output});
}

/* Runs the same tiles again, in order and on one thread. Blocks share their buffers, so a tile that
 * was skipped or ran too early gives another answer. */
static mcclResult_t check(const struct model *model) {
  const struct minilm *minilm = model->state;
  float answer[MAX_TOKENS * HIDDEN];
  memcpy(answer, minilm->output, sizeof answer);
  for (const struct model_layer *layer = model->layers; layer < model->layers + model->count;
       layer++)
    for (int tile = 0; tile < layer->tiles.count; tile++)
      layer->tiles.run(layer->tiles.context, tile);
  for (int i = 0; i < minilm->operands[0].tokens * HIDDEN; i++) {
    double error = fabsf(answer[i] - minilm->output[i]);
    if (!(error < MODEL_TOLERANCE))
      return error_set(mcclInternalError, "token %d is wrong by %g", i / HIDDEN, error);
  }
  return mcclSuccess;
}

mcclResult_t model_create_minilm(struct model *model, int tokens) {
  *model = (struct model){.check = check};
  mcclResult_t result = mcclMemAlloc(&model->state, sizeof(struct minilm));
  if (result != mcclSuccess) return error_from_mccl(result);
  model_fill(((struct minilm *)model->state)->input, (size_t)tokens * HIDDEN, MINILM_LAYERS, 1);
  for (int block = 0; block < BLOCKS; block++) add_block(model, block, tokens);
  return mcclSuccess;
}
