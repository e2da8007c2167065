#include "mccl/bootstrap/rendezvous_errors.h"

#include "mccl/base/process.h"
#include "mccl/base/settings.h"
#include "transport/os/clock.h"

/* What a process needs to be safe, besides the ranks' connections. */
enum { SAFE_OTHER_DESCRIPTORS = 128 };

mcclResult_t rendezvous_raise_too_few_descriptors(int ranks, int needed) {
  return error_raise(
      mcclSystemError,
      "the process on %s that starts %d ranks has too few descriptors, as its `ulimit -n` is %d: "
      "raise it to at least %d",
      process_name_own().host, ranks, process_descriptor_limit(), needed + SAFE_OTHER_DESCRIPTORS);
}

mcclResult_t rendezvous_raise_unexpected_message(const struct roster *roster, int rank) {
  return error_raise(mcclInternalError, "%s sent an unexpected message during start-up",
                     roster_name(roster, rank).text);
}

mcclResult_t rendezvous_raise_death(const struct roster *roster, int rank) {
  return error_raise(mcclRemoteError, "%s died during start-up", roster_name(roster, rank).text);
}

mcclResult_t rendezvous_raise_silence(const struct roster *roster, int rank, uint64_t silence_ns) {
  return error_raise(mcclRemoteError,
                     "the host of %s has been silent for %g s during start-up; check the "
                     "network, or raise MCCL_HOST_TIMEOUT",
                     roster_name(roster, rank).text, (double)silence_ns / NS_PER_S);
}

static bool is_awaited(const struct roster *roster, int rank) {
  return roster->moving > 0 ? roster->slots[rank].is_moving : !roster->slots[rank].contributed;
}

/* A relay that stalls holds up all ranks below it, so those are not named. */
mcclResult_t rendezvous_raise_stall(const struct roster *roster, uint64_t waited_ns) {
  struct rank_set stalled = {0}, relays = {0};
  bool has_relays = false;
  for (int rank = 0; rank < roster->ranks; rank++) {
    int above = roster->slots[rank].parent;
    while (above != NO_PARENT && !is_awaited(roster, above)) above = roster->slots[above].parent;
    if (above != NO_PARENT || !is_awaited(roster, rank)) continue;
    rank_set_put(&stalled, rank, true);
    for (above = roster->slots[rank].parent; above != NO_PARENT;
         above = roster->slots[above].parent) {
      rank_set_put(&relays, above, true);
      has_relays = true;
    }
  }
  return error_raise(mcclTimeout,
                     "start-up timed out after %.1f s: %s joined, and then stalled%s%s",
                     (double)waited_ns / NS_PER_S, rank_names(&stalled).text,
                     has_relays ? "; or else a relay on the way did: " : "",
                     has_relays ? rank_names(&relays).text : "");
}

mcclResult_t rendezvous_raise_absence(const struct roster *roster, uint64_t waited_ns,
                                      struct absence_clues clues) {
  struct rank_set missing = {0};
  for (int rank = 0; rank < roster->ranks; rank++)
    rank_set_put(&missing, rank, !roster->slots[rank].taken);
  struct rank_text list = rank_names(&missing);
  struct listener_counters refused = clues.refused;
  struct error_text advice;
  if (refused.wrong_keys > 0)
    error_text_set(&advice,
                   "the rendezvous server refused %u handshake%s with another key: give every rank "
                   "the same MCCL_KEY_FILE",
                   refused.wrong_keys, refused.wrong_keys == 1 ? "" : "s");
  else if (clues.advice)
    error_text_set(&advice, "%s", clues.advice);
  else
    error_text_set(
        &advice, "see that all %d ranks start and can reach %s, or raise " TIMEOUT_SOURCES "%s",
        roster->ranks, process_name_own().host,
        !refused.other_jobs ? ""
        : !clues.recurring
            ? "; ranks with another id were turned away"
            : "; ranks with another MASTER_PORT, MCCL_JOB_ID or launcher were turned away");
  return error_raise(mcclTimeout, "start-up timed out after %.1f s: %s did not join; %s",
                     (double)waited_ns / NS_PER_S, list.text, advice.text);
}
