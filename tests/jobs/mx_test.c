/* The MX collectives, bit for bit against what mccl_mx.h says they are.
 * Labels: alone
 */
#include "tests/support/job.h"
#include "tests/unit/kernels/numbers.h"

#include <mccl_mx.h>

enum kind { ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER, ALL_GATHER_SIGNAL, ALL_TO_ALL, KINDS };

/* The same on all ranks, which draw the same random numbers. */
struct trial {
  enum kind kind;
  mcclMxFormat_t format;
  mcclDataType_t type;
  mcclRedOp_t op;
  size_t count, bytes; /* of one rank's part */
  bool in_place, queued;
  uint32_t seed;
};

/* Part `part` of a rank's input, in values that bfloat16 holds. */
static float *input_part(const struct trial *trial, int rank, int part) {
  float *values = allocate(trial->count + 1, sizeof(float));
  uint32_t state = trial->seed + 7919U * (uint32_t)(rank * JOB_MAX_RANKS + part);
  for (size_t i = 0; i < trial->count; i++) {
    state = state * 1664525 + 1013904223;
    uint32_t bits = (state & 0x81ff0000) + 0x3c000000 + (uint32_t)(i / 50 % 5 << 24);
    memcpy(&values[i], &bits, sizeof bits);
  }
  if (trial->seed % 4 == 0 && rank == 0 && trial->count > 0)
    values[trial->seed % trial->count] = INFINITY;
  return values;
}

static float *quantized(const struct trial *trial, float *values) {
  void *encoded = allocate(2 * trial->count + 64, 1);
  OK(mcclMxQuantize(values, encoded, trial->count, mcclFloat32, trial->format));
  OK(mcclMxDequantize(encoded, values, trial->count, mcclFloat32, trial->format));
  free(encoded);
  return values;
}

static float *reduced(const struct trial *trial, int ranks, int part) {
  float *sum = quantized(trial, input_part(trial, 0, part));
  for (int rank = 1; rank < ranks; rank++) {
    float *term = quantized(trial, input_part(trial, rank, part));
    for (size_t i = 0; i < trial->count; i++) sum[i] += term[i];
    free(term);
  }
  for (size_t i = 0; i < trial->count && trial->op == mcclAvg; i++) sum[i] /= (float)ranks;
  return sum;
}

static float *expected_part(const struct trial *trial, const struct rank *self, int part) {
  switch (trial->kind) {
  case ALL_REDUCE: return quantized(trial, reduced(trial, self->ranks, 0));
  case REDUCE_SCATTER: return reduced(trial, self->ranks, self->index);
  case ALL_TO_ALL: return quantized(trial, input_part(trial, part, self->index));
  default: return quantized(trial, input_part(trial, part, 0));
  }
}

/* Writes the values in the trial's type, and frees them. */
static void put_part(const struct trial *trial, char *to, float *values) {
  for (size_t i = 0; i < trial->count && trial->type == mcclBfloat16; i++)
    memcpy(to + 2 * i, &(uint16_t){(uint16_t)layout_encode(LAYOUT_BFLOAT16, values[i])}, 2);
  if (trial->type == mcclFloat32) memcpy(to, values, trial->bytes);
  free(values);
}

static void call(const struct trial *t, const struct rank *self, const char *in, char *out) {
  mcclStream_t stream = NULL;
  mcclSemaphore_t landed = NULL;
  uint64_t signals = 0;
  if (t->queued) OK(mcclStreamCreate(&stream));
  OK(mcclSemaphoreCreate(&landed, 0));
  if (t->kind == ALL_REDUCE)
    OK(mcclMxAllReduce(in, out, t->count, t->type, t->op, t->format, self->comm, stream));
  if (t->kind == REDUCE_SCATTER)
    OK(mcclMxReduceScatter(in, out, t->count, t->type, t->op, t->format, self->comm, stream));
  if (t->kind == ALL_GATHER)
    OK(mcclMxAllGather(in, out, t->count, t->type, t->format, self->comm, stream));
  if (t->kind == ALL_GATHER_SIGNAL)
    OK(mcclMxAllGatherSignal(in, out, t->count, t->type, t->format, landed, self->comm, stream));
  if (t->kind == ALL_TO_ALL)
    OK(mcclMxAlltoAll(in, out, t->count, t->type, t->format, self->comm, stream));
  if (t->queued) OK(mcclStreamDestroy(stream));
  OK(mcclSemaphoreQuery(landed, &signals));
  CHECK_EQUAL(signals, t->kind == ALL_GATHER_SIGNAL ? self->ranks : 0);
  OK(mcclSemaphoreDestroy(landed));
}

/* Both buffers lie in one piece of memory, all of which is compared. */
static void check_trial(const struct trial *trial, const struct rank *self) {
  int inputs = trial->kind == REDUCE_SCATTER || trial->kind == ALL_TO_ALL ? self->ranks : 1;
  int outputs = trial->kind <= REDUCE_SCATTER ? 1 : self->ranks;
  size_t total = (size_t)(inputs + outputs) * trial->bytes + 16, own = self->index * trial->bytes;
  size_t in = 3, out = in + inputs * trial->bytes + 5;
  if (trial->in_place && inputs < outputs)
    in = out + own;
  else if (trial->in_place)
    out = in + (inputs > outputs ? own : 0);
  char *got = allocate(total, 1), *want = allocate(total, 1);
  for (int part = 0; part < inputs; part++)
    put_part(trial, got + in + part * trial->bytes, input_part(trial, self->index, part));
  memcpy(want, got, total);
  for (int part = 0; part < outputs; part++)
    put_part(trial, want + out + part * trial->bytes, expected_part(trial, self, part));
  call(trial, self, got + in, got + out);
  CHECK(memcmp(got, want, total) == 0);
  free(got);
  free(want);
}

static void every_collective_gives_the_stated_bits_in_every_format(struct rank *self) {
  for (int number = 0; number < 2 * KINDS * mcclMxInt8; number++) {
    struct trial trial = {.kind = number % KINDS, .format = mcclMx9 + number / KINDS % mcclMxInt8};
    trial.type = random_below(3) ? mcclFloat32 : mcclBfloat16;
    trial.op = random_below(2) ? mcclSum : mcclAvg;
    trial.count = random_below(number % 2 ? 140 : (size_t)self->job->variant);
    trial.bytes = trial.count * (trial.type == mcclFloat32 ? 4 : 2);
    trial.in_place =
        random_below(2) && (trial.kind != ALL_GATHER_SIGNAL || trial.format != mcclMxInt8);
    trial.queued = random_below(4) == 0;
    trial.seed = (uint32_t)random_bits();
    check_context("trial %d: kind %d, format %d, count %zu", number, trial.kind, trial.format,
                  trial.count);
    check_trial(&trial, self);
  }
}

static void refused_arguments_leave_the_communicator_usable(struct rank *self) {
  float data[64] = {0};
  mcclComm_t comm = self->comm;
  FAILS(mcclMxAllReduce(data, data, 8, mcclInt32, mcclSum, mcclMx9, comm, NULL),
        mcclInvalidArgument, "float32 or bfloat16");
  FAILS(mcclMxAllReduce(data, data, 8, mcclFloat32, mcclMax, mcclMx9, comm, NULL),
        mcclInvalidArgument, "mcclSum or mcclAvg");
  FAILS(mcclMxAlltoAll(data, data, 8, mcclFloat32, 257, comm, NULL), mcclInvalidArgument,
        "257 is not an MX format");
  FAILS(mcclMxAllGather(NULL, data, 8, mcclFloat32, mcclMx9, comm, NULL), mcclInvalidArgument,
        "sendbuff is NULL");
  FAILS(mcclMxAllGatherSignal(data + 8 * self->index, data, 8, mcclFloat32, mcclMxInt8, NULL, comm,
                              NULL),
        mcclInvalidArgument, "in place");
  OK(mcclMxAllReduce(NULL, NULL, 0, mcclFloat32, mcclSum, mcclMx9, comm, NULL));
}

static void ranks_that_name_different_formats_are_told(struct rank *self) {
  float data[32] = {0};
  mcclMxFormat_t format = self->index ? mcclMxFp8e4m3 : mcclMxFp8e5m2;
  FAILS(mcclMxAllReduce(data, data, 32, mcclFloat32, mcclSum, format, self->comm, NULL), ANY_ERROR,
        "as mxfp8-e4m3", "as mxfp8-e5m2");
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_SHM(every_collective_gives_the_stated_bits_in_every_format, .ranks = 1, .variant = 5000),
      ON_SHM_AND_UDP(every_collective_gives_the_stated_bits_in_every_format, .ranks = 2,
                     .variant = 150000),
      ON_SHM(every_collective_gives_the_stated_bits_in_every_format, .ranks = 3, .variant = 30000,
             .settings = "MCCL_ALGO=ring MCCL_TILE_BYTES=4k"),
      ON_MIX(every_collective_gives_the_stated_bits_in_every_format, .ranks = 5, .variant = 20000),
      ON_SHM(every_collective_gives_the_stated_bits_in_every_format, .ranks = 37, .variant = 700),
      ON_MIX(every_collective_gives_the_stated_bits_in_every_format, .ranks = 33, .variant = 700),
      ON_SHM(refused_arguments_leave_the_communicator_usable, .ranks = 2),
      ON_SHM_AND_UDP(ranks_that_name_different_formats_are_told, .ranks = 2),
  };
  return RUN_TESTS(tests, argc, argv);
}
