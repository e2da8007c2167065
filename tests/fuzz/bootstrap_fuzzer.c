/* Bootstrap messages, framed by a 16-bit length as on a channel. One that parses must be the one
 * encoding of what was read, and goes on to the code that judges it. */
#include <string.h>

#include "mccl/control/consensus.h"
#include "mccl/oob/hello.h"
#include "mccl/oob/rank_names.h"
#include "tests/fuzz/fuzz.h"
#include "transport/os/clock.h"

enum { RANKS = 4, OWN_RANK = 1 };

struct listener {
  struct hello earlier;
  bool has_earlier;
  struct consensus *consensus;
  uint64_t now_ns;
};

static struct consensus_group all_ranks(void) {
  struct consensus_group group = {PURPOSE_SHRINK, {{0}}};
  for (int rank = 0; rank < RANKS; rank++) rank_set_put(&group.members, rank, true);
  return group;
}

static void hear_hello(struct listener *listener, const struct hello *hello) {
  HOLDS(strlen(rank_name(hello->rank, &hello->process).text) > 0);
  if (hello_check(hello, listener->has_earlier ? &listener->earlier : NULL) != mcclSuccess) return;
  HOLDS(hello->rank >= 0 && hello->rank < hello->ranks && hello->ranks <= MCCL_MAX_RANKS);
  listener->earlier = *hello;
  listener->has_earlier = true;
}

static void feed_consensus(struct listener *listener, const struct consensus_message *message) {
  struct consensus *consensus = listener->consensus;
  int from = (OWN_RANK + 1 + (int)((unsigned)message->vote.vote % (RANKS - 1))) % RANKS;
  listener->now_ns += NS_PER_S;
  consensus_call(consensus, &(struct vote){0}, listener->now_ns + NS_PER_S);
  consensus_receive(consensus, from, message, listener->now_ns);
  consensus_advance(consensus, &(struct rank_set){{0}}, listener->now_ns);
  struct decision decision;
  if (consensus_collect(consensus, &decision)) rank_names(&decision.gone);
}

static void check_address(const uint8_t *bytes) {
  struct control_address address, again;
  if (!control_address_parse(&address, bytes)) return;
  HOLDS(strlen(endpoint_format(&address.endpoint).text) > 0);
  uint8_t encoded[CONTROL_ADDRESS_BYTES];
  control_address_encode(&address, encoded);
  HOLDS(control_address_parse(&again, encoded) && memcmp(&address, &again, sizeof address) == 0);
}

static void hear(struct listener *listener, const uint8_t *bytes, size_t size) {
  struct message message;
  if (!message_parse(&message, bytes, size)) return;
  static uint8_t encoded[MESSAGE_MAX_BYTES];
  size_t encoded_size = message_encode(&message, encoded);
  bool has_unread_rest = message.type == MESSAGE_HELLO && message.hello.version != HELLO_VERSION;
  HOLDS(encoded_size == size || (has_unread_rest && encoded_size > 0 && encoded_size < size));
  HOLDS(memcmp(encoded, bytes, encoded_size) == 0);
  if (message.type == MESSAGE_HELLO) hear_hello(listener, &message.hello);
  if (message.type == MESSAGE_CONSENSUS) feed_consensus(listener, &message.consensus);
  if (message.type == MESSAGE_FAILURE) HOLDS(error_rethrow(&message.failure) != mcclSuccess);
  if (message.type == MESSAGE_GATHER_RESULT && message.payload.size >= CONTROL_ADDRESS_BYTES)
    check_address(message.payload.bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size) {
  struct consensus_group group = all_ranks();
  struct listener listener = {.consensus = consensus_new(&group, OWN_RANK, RANKS)};
  HOLDS(listener.consensus);
  for (size_t done = 2, length; done < size; done += length + 2) {
    length = input[done - 2] << 8 | input[done - 1];
    if (length > size - done) length = size - done;
    /* A copy, so that a read past its end shows. */
    uint8_t *frame = malloc(length ? length : 1);
    HOLDS(frame);
    hear(&listener, memcpy(frame, input + done, length), length);
    free(frame);
  }
  consensus_free(listener.consensus);
  return 0;
}

/* Twice, since some messages are judged against earlier ones. */
static void save(const struct message *message) {
  static uint8_t frames[2 * (2 + MESSAGE_MAX_BYTES)];
  size_t size = message_encode(message, frames + 2);
  HOLDS(size > 0);
  frames[0] = size >> 8;
  frames[1] = size;
  memcpy(frames + 2 + size, frames, 2 + size);
  fuzz_save_seed(frames, 2 * (2 + size));
}

void fuzz_make_seeds(void) {
  struct process_name process = {"node7", 311};
  uint8_t address[CONTROL_ADDRESS_BYTES];
  control_address_encode(&(struct control_address){.process = process, .endpoint.port = 47001},
                         address);
  save(&(struct message){MESSAGE_FAILURE,
                         .failure = {.code = mcclTimeout, .text = "rank 2 is late"}});
  save(&(struct message){MESSAGE_GROUP_FAILURE,
                         .failure = {.code = mcclTimeout, .text = "rank 2 is late"}});
  save(&(struct message){MESSAGE_HELLO, .hello = {HELLO_VERSION, 1, process, .ranks = RANKS}});
  save(&(struct message){MESSAGE_WELCOME, .welcome.route.v4.sin_family = AF_INET});
  save(&(struct message){MESSAGE_GATHER_RESULT, .payload = {address, sizeof address}});
  for (int ballot = 0; ballot < RANKS; ballot++)
    save(&(struct message){MESSAGE_CONSENSUS,
                           .consensus = {all_ranks(), .ballot = ballot, .called = true}});
  for (int type = MESSAGE_RETRY; type < MESSAGE_CONSENSUS; type++)
    if (type != MESSAGE_GROUP_FAILURE) save(&(struct message){type, .report = {0}});
}
