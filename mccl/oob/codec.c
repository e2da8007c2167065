#include "mccl/oob/codec.h"

#include <endian.h>
#include <string.h>

struct codec codec_reader(const void *bytes, size_t size) {
  return (struct codec){.input = bytes, .size = size, .failed = !bytes};
}

struct codec codec_writer(void *bytes, size_t capacity) {
  return (struct codec){.output = bytes, .size = capacity};
}

bool codec_require(struct codec *codec, bool condition) {
  if (!condition) codec->failed = true;
  return !codec->failed;
}

void codec_bytes(struct codec *codec, void *bytes, size_t size) {
  if (!codec_require(codec, size <= codec->size - codec->used) || size == 0) return;
  if (codec->input) memcpy(bytes, codec->input + codec->used, size);
  if (codec->output) memcpy(codec->output + codec->used, bytes, size);
  codec->used += size;
}

void codec_bool(struct codec *codec, bool *value) {
  uint8_t wire = *value;
  codec_bytes(codec, &wire, sizeof wire);
  if (codec_require(codec, wire <= 1)) *value = wire;
}

void codec_u16(struct codec *codec, uint16_t *value) {
  uint16_t wire = htobe16(*value);
  codec_bytes(codec, &wire, sizeof wire);
  *value = be16toh(wire);
}

void codec_u32(struct codec *codec, uint32_t *value) {
  uint32_t wire = htobe32(*value);
  codec_bytes(codec, &wire, sizeof wire);
  *value = be32toh(wire);
}

void codec_u64(struct codec *codec, uint64_t *value) {
  uint64_t wire = htobe64(*value);
  codec_bytes(codec, &wire, sizeof wire);
  *value = be64toh(wire);
}

void codec_int(struct codec *codec, int *value, int least, int most) {
  uint32_t bits = (uint32_t)*value;
  codec_u32(codec, &bits);
  int read = (int)bits;
  if (codec_require(codec, read >= least && read <= most)) *value = read;
}

void codec_text(struct codec *codec, char *text, size_t capacity) {
  uint16_t length = codec->input ? 0 : (uint16_t)strnlen(text, capacity - 1);
  codec_u16(codec, &length);
  if (!codec_require(codec, length < capacity)) return;
  codec_bytes(codec, text, length);
  text[length] = '\0';
  codec_require(codec, strlen(text) == length);
}

void codec_ip(struct codec *codec, union address *address) {
  sa_family_t family = address->any.sa_family;
  uint8_t version = family == AF_INET ? 4 : family == AF_INET6 ? 6 : 0;
  codec_bytes(codec, &version, sizeof version);
  codec_require(codec, version == 0 || version == 4 || version == 6);
  address->any.sa_family = version == 4 ? AF_INET : version == 6 ? AF_INET6 : AF_UNSPEC;
  if (version == 4) codec_bytes(codec, &address->v4.sin_addr, sizeof address->v4.sin_addr);
  if (version == 6) codec_bytes(codec, &address->v6.sin6_addr, sizeof address->v6.sin6_addr);
}
