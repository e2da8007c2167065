/* The MX codecs. docs/mx.md defines the formats. All paths give the same bits, and any thread may
 * call. */
#ifndef MCCL_KERNELS_MX_H
#define MCCL_KERNELS_MX_H

#include "mccl/kernels/cpu.h"

#include <mccl_mx.h>
#include <stdbool.h>

enum {
  MX_FORMAT_END = mcclMxInt8 + 1,
  MX_GROUP_ELEMENTS = 32, /* whole blocks in every format */
  MX_GROUP_MAX_BYTES = 36,
};

struct mx_format {
  const char *name;
  size_t block_elements, block_bytes;
  double error_bound;
};

/* NULL if the format is unknown. */
const struct mx_format *mx_format_find(mcclMxFormat_t format);

/* The other functions take a known format, and mcclFloat32 or mcclBfloat16. */
size_t mx_encoded_bytes(mcclMxFormat_t format, size_t count);
void mx_encode(mcclMxFormat_t format, mcclDataType_t type, void *encoded, const void *values,
               size_t count);
void mx_decode(mcclMxFormat_t format, mcclDataType_t type, void *values, const void *encoded,
               size_t count);

/* The same on a chosen path, which is at most cpu_level(). */
void mx_encode_at(enum cpu_level level, mcclMxFormat_t format, mcclDataType_t type, void *encoded,
                  const void *values, size_t count);
void mx_decode_at(enum cpu_level level, mcclMxFormat_t format, mcclDataType_t type, void *values,
                  const void *encoded, size_t count);

/* What an instruction set provides: loops over whole groups, which may touch 8 bytes past
 * the encoded ones. No block is shorter than that. */
typedef void (*mx_loop)(void *to, const void *from, size_t groups, bool bfloat16);
struct mx_loops {
  mx_loop encode, decode;
};
extern const struct mx_loops mx_portable[MX_FORMAT_END], mx_avx2[MX_FORMAT_END];

#endif
