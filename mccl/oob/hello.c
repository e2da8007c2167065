#include "mccl/oob/hello.h"

#include <inttypes.h>
#include <stdio.h>

#include "mccl/base/settings.h"
#include "mccl/oob/rank_names.h"

/* The first thing that differs between two hellos, as this one has it; or an empty text. */
static struct rank_text difference(const struct hello *hello, const struct hello *other) {
  struct rank_text out = {""};
  if (hello->ranks != other->ranks)
    snprintf(out.text, sizeof out.text, "a size of %d ranks", hello->ranks);
  else if (hello->transport != other->transport)
    snprintf(out.text, sizeof out.text, "MCCL_TRANSPORT=%s",
             settings_transport_name(hello->transport));
  else if (hello->algorithm != other->algorithm)
    snprintf(out.text, sizeof out.text, "MCCL_ALGO=%s", settings_algorithm_name(hello->algorithm));
  else if (hello->tile_bytes != other->tile_bytes && hello->tile_bytes == 0)
    snprintf(out.text, sizeof out.text, "no MCCL_TILE_BYTES");
  else if (hello->tile_bytes != other->tile_bytes)
    snprintf(out.text, sizeof out.text, "MCCL_TILE_BYTES=%" PRIu64, hello->tile_bytes);
  return out;
}

mcclResult_t hello_check(const struct hello *newcomer, const struct hello *earlier) {
  struct rank_text name = rank_name(newcomer->rank, &newcomer->process);
  int version = newcomer->version / HELLO_VERSION_UNIT;
  if (newcomer->version != HELLO_VERSION)
    return error_raise(mcclInvalidUsage,
                       "%s runs a build of MCCL with protocol version %d%s, and %s one with "
                       "version %d: give all ranks the same release",
                       name.text, version, version == 1 ? " (release 0.1)" : "",
                       earlier ? rank_name(earlier->rank, &earlier->process).text
                               : "the rendezvous server",
                       PROTOCOL_VERSION);
  if (!earlier || !difference(newcomer, earlier).text[0]) return mcclSuccess;
  return error_raise(mcclInvalidUsage, "%s has %s, and %s has %s: give all ranks the same",
                     name.text, difference(newcomer, earlier).text,
                     rank_name(earlier->rank, &earlier->process).text,
                     difference(earlier, newcomer).text);
}
