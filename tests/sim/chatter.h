/* Messages of every size on the point-to-point channel, to the next rank on the ring. Each must
 * arrive once, whole and in order. */
#ifndef TESTS_SIM_CHATTER_H
#define TESTS_SIM_CHATTER_H

#include "transport/link.h"

struct chatter {
  struct link *to_next, *from_previous; /* unused if there are no messages */
  uint64_t messages;
  size_t most_bytes;
  uint64_t seed; /* tells the messages of one communicator from those of another */
  int rank, previous;
  uint64_t sent, received;
};

/* These return whether a message moved. */
bool chatter_send(struct chatter *chatter);
bool chatter_receive(struct chatter *chatter);

static inline bool chatter_is_done(const struct chatter *chatter) {
  return chatter->sent == chatter->messages && chatter->received == chatter->messages;
}

#endif
