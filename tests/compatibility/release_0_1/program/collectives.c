/* Every data type, operator and collective. */
#include "program.h"

/* Rank 0 contributes `first` and the others `rest`. No two types of one size give the same bits for
 * both the sum and the maximum, so a value that changed its meaning would be noticed. */
static const struct {
  mcclDataType_t type, alias;
  uint64_t first, rest, sum, max;
} TYPES[] = {
    {mcclInt8, mcclChar, 0xff, 2, 3, 2},
    {mcclUint8, mcclUint8, 0xff, 2, 3, 0xff},
    {mcclInt16, mcclInt16, 0xffff, 2, 3, 2},
    {mcclInt32, mcclInt, UINT32_MAX, 2, 3, 2},
    {mcclUint32, mcclUint32, UINT32_MAX, 2, 3, UINT32_MAX},
    {mcclInt64, mcclInt64, UINT64_MAX, 2, 3, 2},
    {mcclUint64, mcclUint64, UINT64_MAX, 2, 3, UINT64_MAX},
    /* -1, 2, 3 and 2 in each floating-point format. */
    {mcclFloat16, mcclHalf, 0xbc00, 0x4000, 0x4200, 0x4000},
    {mcclBfloat16, mcclBfloat16, 0xbf80, 0x4000, 0x4040, 0x4000},
    {mcclFloat32, mcclFloat, 0xbf800000, 0x40000000, 0x40400000, 0x40000000},
    {mcclFloat64, mcclDouble, 0xbff0ULL << 48, 0x4000ULL << 48, 0x4008ULL << 48, 0x4000ULL << 48},
    {mcclFloat8e4m3, mcclFloat8e4m3, 0xb8, 0x40, 0x44, 0x40},
    {mcclFloat8e5m2, mcclFloat8e5m2, 0xbc, 0x40, 0x42, 0x40},
};

/* The results for the inputs 7, 11 and 13. */
static const struct {
  mcclRedOp_t op;
  int result;
} OPERATORS[] = {{mcclSum, 31}, {mcclProd, 1001}, {mcclMax, 13},   {mcclMin, 7},
                 {mcclAvg, 10}, {mcclBitAnd, 1},  {mcclBitOr, 15}, {mcclBitXor, 7 ^ 11 ^ 13}};

static void use_pre_multiplied_sum(mcclComm_t comm, int rank, mcclScalarResidence_t residence,
                                   float expected) {
  mcclRedOp_t op;
  float scalar = (float)rank;
  float value = 1;
  OK(mcclRedOpCreatePreMulSum(&op, &scalar, mcclFloat32, residence, comm));
  scalar = 10;
  OK(mcclAllReduce(&value, &value, 1, mcclFloat32, op, comm, NULL));
  EXPECT(value == expected);
  OK(mcclRedOpDestroy(op, comm));
}

void use_reductions(mcclComm_t comm, int rank) {
  for (size_t i = 0; i < LENGTH(TYPES); i++) {
    /* On a little-endian machine, an element is the first bytes of its 64-bit value. */
    const uint64_t *input = rank == 0 ? &TYPES[i].first : &TYPES[i].rest;
    uint64_t sum = 0;
    uint64_t max = 0;
    OK(mcclAllReduce(input, &sum, 1, TYPES[i].type, mcclSum, comm, NULL));
    OK(mcclAllReduce(input, &max, 1, TYPES[i].alias, mcclMax, comm, NULL));
    EXPECT(sum == TYPES[i].sum && max == TYPES[i].max);
  }
  for (size_t i = 0; i < LENGTH(OPERATORS); i++) {
    int value = (int[]){7, 11, 13}[rank];
    OK(mcclAllReduce(&value, &value, 1, mcclInt32, OPERATORS[i].op, comm, NULL));
    EXPECT(value == OPERATORS[i].result);
  }
  use_pre_multiplied_sum(comm, rank, mcclScalarHostImmediate, 0 + 1 + 2);
  use_pre_multiplied_sum(comm, rank, mcclScalarDevice, 10 * RANKS);
}

static void use_even_forms(mcclComm_t comm, int rank, const int *in) {
  int out[RANKS] = {0};
  OK(mcclReduce(in, rank == 1 ? out : NULL, 2, mcclInt, mcclSum, 1, comm, NULL));
  if (rank == 1) EXPECT_ARRAY(out, int, 30, 33);
  OK(mcclBroadcast(rank == 2 ? in : NULL, out, 2, mcclInt, 2, comm, NULL));
  EXPECT_ARRAY(out, int, 20, 21);
  OK(mcclAlltoAll(in, out, 1, mcclInt, comm, NULL));
  EXPECT_ARRAY(out, int, rank, 10 + rank, 20 + rank);
  OK(mcclAllGather(in + 4, out, 1, mcclInt, comm, NULL));
  EXPECT_ARRAY(out, int, 4, 14, 24);
  OK(mcclGather(in + 5, out, 1, mcclInt, 1, comm, NULL));
  if (rank == 1) EXPECT_ARRAY(out, int, 5, 15, 25);
  OK(mcclReduceScatter(in, out, 2, mcclInt, mcclSum, comm, NULL));
  EXPECT_ARRAY(out, int, 30 + 6 * rank, 33 + 6 * rank);
  OK(mcclScatter(in, out, 2, mcclInt, 1, comm, NULL));
  EXPECT_ARRAY(out, int, 10 + 2 * rank, 11 + 2 * rank);

  out[rank] = 100 + rank;
  OK(mcclAllGather(&out[rank], out, 1, mcclInt, comm, NULL));
  EXPECT_ARRAY(out, int, 100, 101, 102);
}

static void use_uneven_forms(mcclComm_t comm, int rank, const int *in) {
  const size_t counts[RANKS] = {1, 2, 3};
  const size_t reversed[RANKS] = {5, 3, 0};
  const size_t count = counts[rank];
  int out[RANKS * RANKS] = {0};
  OK(mcclAllGatherv(in, count, out, counts, NULL, mcclInt, comm, NULL));
  EXPECT_ARRAY(out, int, 0, 10, 11, 20, 21, 22);
  OK(mcclGatherv(in, count, out, counts, reversed, mcclInt, 2, comm, NULL));
  if (rank == 2) EXPECT_ARRAY(out, int, 20, 21, 22, 10, 11, 0);
  OK(mcclScatterv(in, counts, reversed, out, count, mcclInt, 1, comm, NULL));
  for (size_t i = 0; i < count; i++) EXPECT(out[i] == (int)(10 + reversed[rank] + i));
  OK(mcclReduceScatterv(in, out, counts, mcclInt, mcclMax, comm, NULL));
  for (size_t i = 0; i < count; i++) EXPECT(out[i] == 20 + rank * (rank + 1) / 2 + (int)i);
  OK(mcclAlltoAllv(in, counts, reversed, out, (size_t[]){count, count, count}, (size_t[]){6, 3, 0},
                   mcclInt, comm, NULL));
  for (int from = 0; from < RANKS; from++)
    EXPECT(out[6 - 3 * from] == 10 * from + (int)reversed[rank]);
}

void use_collectives(mcclComm_t comm, int rank) {
  int in[2 * RANKS];
  for (int i = 0; i < 2 * RANKS; i++) in[i] = 10 * rank + i;
  use_even_forms(comm, rank, in);
  use_uneven_forms(comm, rank, in);
}
