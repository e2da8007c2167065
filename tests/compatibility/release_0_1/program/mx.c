/* The MX formats, with the bytes that each one stands for, and their collectives. */
#include "program.h"

enum { COUNT = 32, MAX_ENCODED_BYTES = 36 };

static const struct {
  mcclMxFormat_t format;
  uint32_t checksum; /* of the encoded test values */
  const char *name;
  size_t block_elements, block_bytes;
  double error_bound;
} FORMATS[] = {
    {mcclMx9, 0x1c0bda71, "mx9", 16, 18, 1. / 128},
    {mcclMx6, 0xa1777d2b, "mx6", 16, 12, 1. / 16},
    {mcclMx4, 0x297dbc5a, "mx4", 16, 8, 1. / 4},
    {mcclMxFp8e4m3, 0xfc877c18, "mxfp8-e4m3", 32, 33, 1. / 8},
    {mcclMxFp8e5m2, 0x15a59c00, "mxfp8-e5m2", 32, 33, 1. / 8},
    {mcclMxFp6e3m2, 0xcb081db3, "mxfp6-e3m2", 32, 25, 1. / 8},
    {mcclMxFp6e2m3, 0xf1d5bcb9, "mxfp6-e2m3", 32, 25, 1. / 16},
    {mcclMxFp4, 0x1a52d50d, "mxfp4", 32, 17, 1. / 4},
    {mcclMxInt8, 0x85b24aad, "mxint8", 32, 33, 1. / 128},
};

static void use_codec(size_t index) {
  mcclMxFormat_t format;
  mcclMxInfo_t initial = MCCL_MX_INFO_INITIALIZER;
  mcclMxInfo_t *info = guarded(&initial, sizeof initial);
  size_t bytes = 0;
  OK(mcclMxFormatFromName(FORMATS[index].name, &format));
  OK(mcclMxGetInfo(format, info));
  OK(mcclMxEncodedBytes(COUNT, format, &bytes));
  EXPECT(format == FORMATS[index].format && strcmp(info->name, FORMATS[index].name) == 0);
  EXPECT(info->blockElements == FORMATS[index].block_elements);
  EXPECT(info->blockBytes == FORMATS[index].block_bytes);
  EXPECT(info->errorBound == FORMATS[index].error_bound);
  EXPECT(bytes == COUNT / info->blockElements * info->blockBytes);

  float values[COUNT];
  float decoded[COUNT];
  uint8_t encoded[MAX_ENCODED_BYTES];
  for (int i = 0; i < COUNT; i++) values[i] = (float)(i * 37 % 101 - 50) / 50;
  OK(mcclMxQuantize(values, encoded, COUNT, mcclFloat32, format));
  OK(mcclMxDequantize(encoded, decoded, COUNT, mcclFloat32, format));
  uint32_t checksum = 0;
  for (size_t i = 0; i < bytes; i++) checksum = checksum * 31 + encoded[i];
  EXPECT(checksum == FORMATS[index].checksum);
  for (int i = 0; i < COUNT; i++)
    EXPECT(decoded[i] - values[i] <= info->errorBound &&
           values[i] - decoded[i] <= info->errorBound);
}

void use_mx(mcclComm_t comm, int rank) {
  for (size_t i = 0; i < LENGTH(FORMATS); i++) use_codec(i);

  /* MX9 represents these small integers exactly. */
  const float in[RANKS] = {(float)rank, (float)rank + 10, (float)rank + 20};
  float out[RANKS] = {0};
  OK(mcclMxAllGather(in, out, 1, mcclFloat32, mcclMx9, comm, NULL));
  EXPECT_ARRAY(out, float, 0, 1, 2);
  OK(mcclMxAlltoAll(in, out, 1, mcclFloat32, mcclMx9, comm, NULL));
  for (int from = 0; from < RANKS; from++) EXPECT(out[from] == (float)(10 * rank + from));
  OK(mcclMxReduceScatter(in, out, 1, mcclFloat32, mcclAvg, mcclMx9, comm, NULL));
  EXPECT(out[0] == (float)(10 * rank + 1));
  OK(mcclMxAllReduce(in, out, RANKS, mcclFloat32, mcclSum, mcclMx9, comm, NULL));
  EXPECT_ARRAY(out, float, 3, 33, 63);

  mcclSemaphore_t landed;
  OK(mcclSemaphoreCreate(&landed, 0));
  OK(mcclMxAllGatherSignal(in + 1, out, 1, mcclFloat32, mcclMx9, landed, comm, NULL));
  OK(mcclSemaphoreWait(landed, RANKS, 0));
  EXPECT_ARRAY(out, float, 10, 11, 12);
  OK(mcclSemaphoreDestroy(landed));
}
