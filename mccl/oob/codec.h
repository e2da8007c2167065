/* A cursor that either writes fields into bytes or reads them back, so that one function states a
 * layout for both directions. Integers are big-endian. It never passes the end of its bytes. The
 * caller owns the cursor and the bytes. */
#ifndef MCCL_OOB_CODEC_H
#define MCCL_OOB_CODEC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "transport/os/address.h"

struct codec {
  const uint8_t *input; /* NULL when writing */
  uint8_t *output;
  size_t size, used;
  bool failed; /* a field did not fit, or was out of range; later ones are skipped */
};

struct codec codec_reader(const void *bytes, size_t size);
struct codec codec_writer(void *bytes, size_t capacity);

/* Fails the codec unless `condition` holds, and returns whether it is still good. */
bool codec_require(struct codec *codec, bool condition);

void codec_bytes(struct codec *codec, void *bytes, size_t size);
void codec_bool(struct codec *codec, bool *value);
void codec_u16(struct codec *codec, uint16_t *value);
void codec_u32(struct codec *codec, uint32_t *value);
void codec_u64(struct codec *codec, uint64_t *value);
/* Four bytes. A value that is read lies from `least` to `most`. */
void codec_int(struct codec *codec, int *value, int least, int most);
/* A 16-bit length, then that many bytes. What is read is terminated, and shorter than
 * `capacity`. */
void codec_text(struct codec *codec, char *text, size_t capacity);
/* A byte that is 4, 6 or, for AF_UNSPEC, 0; then the IP address, without its port. */
void codec_ip(struct codec *codec, union address *address);

#endif
