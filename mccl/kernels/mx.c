#include "mccl/kernels/mx.h"

#include "mccl/kernels/types.h"

#include <string.h>

/* Each error bound is half a quantization step at the bottom of the highest binade. Saturation at
 * the top of that binade loses no more, except in E4M3, whose last code means NaN. */
static const struct mx_format formats[MX_FORMAT_END] = {
    [mcclMx9] = {"mx9", 16, 18, 0x1p-7},
    [mcclMx6] = {"mx6", 16, 12, 0x1p-4},
    [mcclMx4] = {"mx4", 16, 8, 0x1p-2},
    [mcclMxFp8e4m3] = {"mxfp8-e4m3", 32, 33, 0x1p-3},
    [mcclMxFp8e5m2] = {"mxfp8-e5m2", 32, 33, 0x1p-3},
    [mcclMxFp6e3m2] = {"mxfp6-e3m2", 32, 25, 0x1p-3},
    [mcclMxFp6e2m3] = {"mxfp6-e2m3", 32, 25, 0x1p-4},
    [mcclMxFp4] = {"mxfp4", 32, 17, 0x1p-2},
    [mcclMxInt8] = {"mxint8", 32, 33, 0x1p-7},
};

const struct mx_format *mx_format_find(mcclMxFormat_t format) {
  return format >= mcclMx9 && (int)format < MX_FORMAT_END ? &formats[format] : NULL;
}

size_t mx_encoded_bytes(mcclMxFormat_t format, size_t count) {
  size_t elements = formats[format].block_elements;
  return (count / elements + (count % elements != 0)) * formats[format].block_bytes;
}

static const struct mx_loops *loops_at(enum cpu_level level, mcclMxFormat_t format) {
#ifdef __x86_64__
  if (level >= CPU_AVX2) return &mx_avx2[format];
#endif
  (void)level;
  return &mx_portable[format];
}

struct mx_buffer_shape {
  size_t group_bytes, total_bytes;
};

/* The last group is converted in temporary buffers, which pad it if it is partial, and have room
 * for the bytes that the loops touch past its end. */
static void convert(mx_loop loop, mcclDataType_t type, size_t count, char *to,
                    struct mx_buffer_shape out, const char *from, struct mx_buffer_shape in) {
  if (count == 0) return;
  size_t groups = (count - 1) / MX_GROUP_ELEMENTS;
  char last_in[MX_GROUP_ELEMENTS * sizeof(float)] = {0};
  char last_out[sizeof last_in];
  memcpy(last_in, from + groups * in.group_bytes, in.total_bytes - groups * in.group_bytes);
  uint64_t mode = cpu_enter_ieee_mode();
  loop(to, from, groups, type == mcclBfloat16);
  loop(last_out, last_in, 1, type == mcclBfloat16);
  cpu_leave_ieee_mode(mode);
  memcpy(to + groups * out.group_bytes, last_out, out.total_bytes - groups * out.group_bytes);
}

static struct mx_buffer_shape plain_side(mcclDataType_t type, size_t count) {
  return (struct mx_buffer_shape){MX_GROUP_ELEMENTS * type_bytes(type), count * type_bytes(type)};
}

static struct mx_buffer_shape encoded_side(mcclMxFormat_t format, size_t count) {
  return (struct mx_buffer_shape){mx_encoded_bytes(format, MX_GROUP_ELEMENTS),
                                  mx_encoded_bytes(format, count)};
}

void mx_encode_at(enum cpu_level level, mcclMxFormat_t format, mcclDataType_t type, void *encoded,
                  const void *values, size_t count) {
  convert(loops_at(level, format)->encode, type, count, encoded, encoded_side(format, count),
          values, plain_side(type, count));
}

void mx_decode_at(enum cpu_level level, mcclMxFormat_t format, mcclDataType_t type, void *values,
                  const void *encoded, size_t count) {
  convert(loops_at(level, format)->decode, type, count, values, plain_side(type, count), encoded,
          encoded_side(format, count));
}

void mx_encode(mcclMxFormat_t format, mcclDataType_t type, void *encoded, const void *values,
               size_t count) {
  mx_encode_at(cpu_level(), format, type, encoded, values, count);
}

void mx_decode(mcclMxFormat_t format, mcclDataType_t type, void *values, const void *encoded,
               size_t count) {
  mx_decode_at(cpu_level(), format, type, values, encoded, count);
}
