#include "mccl/oob/messages.h"

#include <string.h>

#include "mccl/base/settings.h"

static void code_rank(struct codec *codec, int *rank) {
  codec_int(codec, rank, 0, MCCL_MAX_RANKS - 1);
}

static void code_process(struct codec *codec, struct process_name *process) {
  codec_text(codec, process->host, sizeof process->host);
  codec_int(codec, &process->pid, 0, INT_MAX);
}

static void code_failure(struct codec *codec, struct error *failure) {
  int code = (int)failure->code;
  codec_int(codec, &code, mcclSystemError, mcclTimeout);
  codec_require(codec, code != mcclInProgress);
  failure->code = (mcclResult_t)code;
  codec_text(codec, failure->text, sizeof failure->text);
}

static void code_group_failure(struct codec *codec, struct error *failure) {
  code_failure(codec, failure);
  codec_bool(codec, &failure->is_death);
  if (failure->is_death) code_rank(codec, &failure->dead_rank);
}

static void code_relay(struct codec *codec, struct endpoint *relay) {
  codec_bytes(codec, relay->name, sizeof relay->name);
  endpoint_code(codec, relay);
}

static void code_hello(struct codec *codec, struct hello *hello) {
  codec_int(codec, &hello->version, 0, INT_MAX);
  code_rank(codec, &hello->rank);
  code_process(codec, &hello->process);
  if (hello->version != HELLO_VERSION) {
    if (codec->input) codec->used = codec->size;
    return;
  }
  codec_int(codec, &hello->ranks, hello->rank + 1, MCCL_MAX_RANKS);
  codec_int(codec, &hello->transport, TRANSPORT_AUTO, TRANSPORT_TCP);
  codec_int(codec, &hello->algorithm, ALGORITHM_AUTO, ALGORITHM_MESH);
  codec_u64(codec, &hello->tile_bytes);
  codec_u64(codec, &hello->remaining_ns);
  codec_u64(codec, &hello->timeout_ns);
  codec_int(codec, &hello->role, ROLE_FOUNDER, ROLE_NEW_RANK);
  codec_bool(codec, &hello->can_relay);
  if (hello->can_relay) code_relay(codec, &hello->relay);
}

static void code_welcome(struct codec *codec, struct welcome *welcome) {
  codec_bytes(codec, welcome->secret.bytes, SECRET_BYTES);
  codec_bool(codec, &welcome->one_machine);
  codec_int(codec, &welcome->server_rank, -1, MCCL_MAX_RANKS - 1);
  codec_ip(codec, &welcome->route);
}

/* Trailing zero bytes are not sent. */
static void code_rank_set(struct codec *codec, struct rank_set *set) {
  uint16_t size = codec->input ? 0 : sizeof set->bits;
  while (size > 0 && set->bits[size - 1] == 0) size--;
  codec_u16(codec, &size);
  if (!codec_require(codec, size <= sizeof set->bits)) return;
  codec_bytes(codec, set->bits, size);
  codec_require(codec, size == 0 || set->bits[size - 1] != 0);
}

static void code_decision(struct codec *codec, struct decision *decision) {
  code_rank_set(codec, &decision->gone);
  code_rank_set(codec, &decision->late);
  codec_bool(codec, &decision->unanimous);
  codec_int(codec, &decision->highest_vote, INT_MIN, INT_MAX);
  codec_bytes(codec, &decision->note, sizeof decision->note);
}

static void code_consensus(struct codec *codec, struct consensus_message *consensus) {
  const int most = INT_MAX / 2; /* so that incrementing cannot overflow */
  codec_int(codec, &consensus->group.purpose, PURPOSE_FAILED_RANKS, most);
  code_rank_set(codec, &consensus->group.members);
  codec_int(codec, &consensus->round, 0, most);
  code_decision(codec, &consensus->decided);
  codec_int(codec, &consensus->ballot, 0, most);
  codec_bool(codec, &consensus->called);
  codec_int(codec, &consensus->vote.vote, INT_MIN, INT_MAX);
  codec_bytes(codec, &consensus->vote.note, sizeof consensus->vote.note);
  code_rank_set(codec, &consensus->unreachable);
  codec_u64(codec, &consensus->remaining_ns);
  codec_int(codec, &consensus->accepted_ballot, -1, consensus->ballot);
  code_decision(codec, &consensus->accepted);
}

/* A payload is all the rest of its message. */
static void code_payload(struct codec *codec, struct payload *payload, size_t max_size) {
  if (codec->input) {
    *payload = (struct payload){codec->input + codec->used, codec->size - codec->used};
    codec->used = codec->size;
  } else {
    codec_bytes(codec, (void *)payload->bytes, payload->size);
  }
  codec_require(codec, payload->size <= max_size);
}

static void code_group_header(struct codec *codec, struct group_header *header) {
  codec_u64(codec, &header->id);
  code_rank(codec, &header->from);
  code_rank(codec, &header->to);
}

static void code_closed_groups(struct codec *codec, struct closed_groups *closed) {
  code_rank(codec, &closed->process);
  codec_u32(codec, &closed->ids.first);
  codec_u32(codec, &closed->ids.last);
  codec_require(codec, closed->ids.first <= closed->ids.last);
}

static void code_relayed(struct codec *codec, struct relayed_message *relayed) {
  code_rank(codec, &relayed->origin);
  code_rank(codec, &relayed->destination);
  codec_u64(codec, &relayed->serial);
  codec_u32(codec, &relayed->sequence);
  codec_u32(codec, &relayed->acknowledged);
  code_payload(codec, &relayed->sealed, MESSAGE_MAX_PAYLOAD_BYTES);
}

static void code_message(struct codec *codec, struct message *message) {
  uint8_t type = (uint8_t)message->type;
  codec_bytes(codec, &type, sizeof type);
  if (!codec_require(codec, type >= MESSAGE_FAILURE && type <= MESSAGE_CONSENSUS)) return;
  message->type = type;
  if (message_is_for_group(message)) code_group_header(codec, &message->group);
  switch (message->type) {
  case MESSAGE_FAILURE: code_failure(codec, &message->failure); break;
  case MESSAGE_GROUP_FAILURE: code_group_failure(codec, &message->failure); break;
  case MESSAGE_LIVENESS:
    codec_u32(codec, &message->liveness.round);
    code_payload(codec, &message->liveness.entries, MCCL_MAX_RANKS);
    break;
  case MESSAGE_RELAYED: code_relayed(codec, &message->relayed); break;
  case MESSAGE_HELLO: code_hello(codec, &message->hello); break;
  case MESSAGE_WELCOME: code_welcome(codec, &message->welcome); break;
  case MESSAGE_REFERRAL:
    code_rank(codec, &message->referral.rank);
    code_relay(codec, &message->referral.relay);
    break;
  case MESSAGE_FORWARDED:
    code_rank(codec, &message->forwarded.rank);
    codec_int(codec, &message->forwarded.event, CHILD_SENT, CHILD_SILENT);
    code_payload(codec, &message->forwarded.message, MESSAGE_MAX_PAYLOAD_BYTES);
    break;
  case MESSAGE_SIGNAL:
  case MESSAGE_GATHER_PART: code_payload(codec, &message->payload, PART_MAX_BYTES); break;
  case MESSAGE_CONSENSUS: code_consensus(codec, &message->consensus); break;
  case MESSAGE_GATHER_RESULT:
    code_payload(codec, &message->payload, MESSAGE_MAX_PAYLOAD_BYTES);
    break;
  case MESSAGE_PEER_HELLO:
  case MESSAGE_DEATH: code_rank(codec, &message->rank); break;
  case MESSAGE_CLOSED_GROUPS: code_closed_groups(codec, &message->closed); break;
  case MESSAGE_REPORT:
    for (int i = 0; i < REPORT_WORDS; i++) codec_u64(codec, &message->report[i]);
    break;
  case MESSAGE_RETRY:
  case MESSAGE_MOVED:
  case MESSAGE_STAYED:
  case MESSAGE_GOODBYE:
  case MESSAGE_HANG_UP:
  case MESSAGE_KEEP:
  case MESSAGE_PING:
  case MESSAGE_GROUP_LEFT:
  case MESSAGE_GROUP_LOST:
  case MESSAGE_QUERY: break;
  }
}

size_t message_encode(const struct message *message, uint8_t bytes[MESSAGE_MAX_BYTES]) {
  struct message copy = *message;
  struct codec codec = codec_writer(bytes, MESSAGE_MAX_BYTES);
  code_message(&codec, &copy);
  return codec.failed ? 0 : codec.used;
}

bool message_parse(struct message *message, const void *bytes, size_t size) {
  memset(message, 0, sizeof *message);
  struct codec codec = codec_reader(bytes, size);
  code_message(&codec, message);
  return codec_require(&codec, codec.used == size);
}

static bool code_control_address(struct codec codec, struct control_address *address) {
  code_process(&codec, &address->process);
  endpoint_code(&codec, &address->endpoint);
  codec_u64(&codec, &address->host);
  codec_bytes(&codec, &address->key, sizeof address->key);
  return !codec.failed;
}

void control_address_encode(const struct control_address *address,
                            uint8_t bytes[CONTROL_ADDRESS_BYTES]) {
  struct control_address copy = *address;
  memset(bytes, 0, CONTROL_ADDRESS_BYTES);
  code_control_address(codec_writer(bytes, CONTROL_ADDRESS_BYTES), &copy);
}

bool control_address_parse(struct control_address *address,
                           const uint8_t bytes[CONTROL_ADDRESS_BYTES]) {
  memset(address, 0, sizeof *address);
  return code_control_address(codec_reader(bytes, CONTROL_ADDRESS_BYTES), address);
}
