#include "tests/sim/chatter.h"

#include <string.h>

#include "mccl/sim/dice.h"
#include "mccl/sim/fingerprints.h"
#include "mccl/sim/require.h"
#include "transport/reliable/bytes.h"

bool chatter_send(struct chatter *chatter) {
  if (chatter->sent == chatter->messages) return false;
  uint64_t random = draw_at(chatter->seed + chatter->rank, chatter->sent);
  size_t bytes = draw_between(&random, 1, chatter->most_bytes + 1) - 1;
  uint8_t *room = link_reserve(chatter->to_next, bytes);
  if (!room) return false;
  for (size_t i = 0; i < bytes; i += 8)
    store_le(room + i, draw_at(random, i), min_u64(bytes - i, 8));
  struct link_header header = {
      {chatter->seed + chatter->rank, chatter->sent++, fingerprint(bytes, room, bytes)}};
  link_commit(chatter->to_next, &header, room, bytes);
  return true;
}

bool chatter_receive(struct chatter *chatter) {
  struct link_message message;
  if (chatter->messages == 0 || !link_peek(chatter->from_previous, &message)) return false;
  struct link_header due = {{chatter->seed + chatter->previous, chatter->received,
                             fingerprint(message.bytes, message.payload, message.bytes)}};
  REQUIRE(chatter->received < chatter->messages && memcmp(message.header, &due, sizeof due) == 0,
          "rank %d gets something else for message %" PRIu64 " of rank %d", chatter->rank,
          chatter->received, chatter->previous);
  link_release(chatter->from_previous);
  chatter->received++;
  return true;
}
