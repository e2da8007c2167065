#include "mccl/bootstrap/unique_id.h"

#include <assert.h>
#include <string.h>

#include "mccl/base/error.h"

enum { MAGIC = 'M' << 24 | 'C' << 16 | 'C' << 8 | 'L', FORMAT_VERSION = 1 };

static_assert(4 + 1 + SECRET_BYTES + ENDPOINT_MAX_CODED_BYTES <= MCCL_UNIQUE_ID_BYTES,
              "an id holds any endpoint");

static void code_id(struct codec *codec, uint8_t *version, struct unique_id *id) {
  int magic = MAGIC;
  codec_int(codec, &magic, MAGIC, MAGIC);
  codec_bytes(codec, version, sizeof *version);
  codec_bytes(codec, id->secret.bytes, SECRET_BYTES);
  endpoint_code(codec, &id->endpoint);
  while (!codec->failed && codec->used < codec->size) {
    uint8_t padding = 0;
    codec_bytes(codec, &padding, sizeof padding);
    codec_require(codec, padding == 0);
  }
}

void unique_id_encode(const struct unique_id *id, mcclUniqueId *bytes) {
  struct unique_id copy = *id;
  uint8_t version = FORMAT_VERSION;
  struct codec codec = codec_writer(bytes, sizeof *bytes);
  code_id(&codec, &version, &copy);
  keys_wipe(&copy, sizeof copy);
}

mcclResult_t unique_id_parse(struct unique_id *id, const mcclUniqueId *bytes) {
  uint8_t version = FORMAT_VERSION;
  struct codec codec = codec_reader(bytes, sizeof *bytes);
  memset(id, 0, sizeof *id);
  code_id(&codec, &version, id);
  if (version != FORMAT_VERSION)
    return error_raise(mcclInvalidArgument,
                       "the unique id has format %u, and this library reads format %d: give all "
                       "ranks the same version of MCCL",
                       version, FORMAT_VERSION);
  if (codec.failed)
    return error_raise(mcclInvalidArgument,
                       "the unique id did not come from mcclGetUniqueId or mcclCommGetUniqueId, or "
                       "was damaged on its way: copy all %d bytes, which include zeros",
                       MCCL_UNIQUE_ID_BYTES);
  return mcclSuccess;
}
