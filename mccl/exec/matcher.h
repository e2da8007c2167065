/* Matches sends with receives by source and tag, over links of their own, and never blocks.
 *
 * A short message is sent eagerly, as long as the receiver has granted credit to buffer it. Any
 * other uses a rendezvous: the sender sends a request to send (RTS), the receiver answers with a
 * clear to send (CTS) once a receive matches, and the data follows. So no message blocks a later
 * one, and the memory for unexpected messages is bounded. One thread at a time may use a
 * matcher. */
#ifndef MCCL_EXEC_MATCHER_H
#define MCCL_EXEC_MATCHER_H

#include "mccl/exec/link_source.h"
#include "mccl/exec/transfer.h"

struct matcher {
  int rank, ranks;
  size_t message_bytes;
  struct link_source link_source;
  struct peer_queues **peers; /* by rank; NULL until used */

  TAILQ_HEAD(, peer_queues) polled; /* the peers from which a message may be awaited */
  /* The key of these two is a source and a tag. An unexpected message is also listed under
   * MCCL_ANY_SOURCE. */
  struct multimap posted, unexpected;
  struct multimap awaiting_cts;               /* sends, by peer and number */
  TAILQ_HEAD(, unexpected_message) unmatched; /* the same messages as in `unexpected` */
  uint64_t receives_posted;
  int any_source_receives;
  uint64_t messages;
  struct transfer_queue finished; /* for the owner to take */
};

/* A zeroed matcher may be freed. */
mcclResult_t matcher_init(struct matcher *matcher, int rank, int ranks, size_t message_bytes,
                          struct link_source link_source);
void matcher_free(struct matcher *matcher);

/* After an error from either function, the matcher may only be freed, which touches no transfer. */
mcclResult_t matcher_post(struct matcher *matcher, struct transfer *transfer);
mcclResult_t matcher_advance(struct matcher *matcher, bool *moved);

/* A number that grows while messages pass between this rank and the transfer's peer. */
uint64_t matcher_activity(const struct matcher *matcher, const struct transfer *transfer);

/* Call this if transfers will not be finished, before their buffers go back to the caller. */
void matcher_abandon(struct matcher *matcher);

#endif
