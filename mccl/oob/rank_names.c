#include "mccl/oob/rank_names.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "mccl/base/settings.h"

enum { MAX_LISTED_RANKS = 8 };

struct process_name process_name_own(void) {
  struct process_name process = {.pid = getpid()};
  gethostname(process.host, sizeof process.host - 1);
  return process;
}

bool process_name_equal(const struct process_name *a, const struct process_name *b) {
  return a->pid == b->pid && strcmp(a->host, b->host) == 0;
}

struct rank_text rank_name(int rank, const struct process_name *process) {
  struct rank_text out;
  snprintf(out.text, sizeof out.text, "rank %d (%s, pid %d)", rank, process->host, process->pid);
  return out;
}

struct rank_text rank_names(const struct rank_set *set) {
  int count = rank_set_count_below(set, MCCL_MAX_RANKS);
  struct rank_text out;
  int used = snprintf(out.text, sizeof out.text, count == 1 ? "rank" : "ranks");
  for (int rank = 0, listed = 0; rank < MCCL_MAX_RANKS && listed < MAX_LISTED_RANKS; rank++)
    if (rank_set_has(set, rank))
      used += snprintf(out.text + used, sizeof out.text - (size_t)used, "%s %d",
                       listed++ ? "," : "", rank);
  if (count > MAX_LISTED_RANKS)
    snprintf(out.text + used, sizeof out.text - (size_t)used, " and %d more",
             count - MAX_LISTED_RANKS);
  return out;
}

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

mcclResult_t check_hello(const struct hello *newcomer, const struct hello *earlier) {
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
