#include "mccl/exec/matcher.h"

#include <stdlib.h>
#include <string.h>

#include "mccl/base/container_of.h"
#include "mccl/base/error.h"
#include "mccl/kernels/types.h"

enum {
  EAGER_CREDIT_BYTES = 256 << 10, /* for the unexpected eager messages of one sender */
  EAGER_OVERHEAD_BYTES = 128,     /* charged for each message, so that empty ones are bounded too */
};

/* These numbers are on the wire. */
enum match_kind { MATCH_EAGER = 1, MATCH_RTS, MATCH_CTS, MATCH_DATA, MATCH_CREDIT };

union match_header {
  struct link_header raw;
  struct {
    uint32_t kind;
    uint32_t type;
    int32_t tag;
    uint32_t number; /* identifies the send, in an RTS and its CTS */
    uint64_t bytes;  /* in the whole message, or of credit */
  };
};

/* An eager message or an RTS for which no receive has been posted. */
struct unexpected_message {
  TAILQ_ENTRY(unexpected_message) queue;
  struct multimap_node by_source, by_tag;
  struct peer_queues *peer;
  union match_header header;
  struct transfer *own_send; /* the send, if this is an RTS from this rank to itself */
  char payload[];
};

struct peer_queues {
  TAILQ_ENTRY(peer_queues) entry;
  bool is_listed; /* in the matcher's `polled` */
  int rank;
  struct link *link;                           /* NULL for this rank itself */
  struct transfer_queue unsent, sending;       /* the stages of a send, before and after its CTS */
  struct transfer_queue cts_unsent, receiving; /* the stages of a receive that has matched an RTS */
  int transfers;                               /* unfinished ones with this peer */
  uint32_t next_send_number;
  size_t credit, credit_to_return;
  uint64_t messages;
};

mcclResult_t matcher_init(struct matcher *matcher, int rank, int ranks, size_t message_bytes,
                          struct link_source link_source) {
  *matcher = (struct matcher){.rank = rank,
                              .ranks = ranks,
                              .message_bytes = message_bytes,
                              .link_source = link_source,
                              .peers = calloc((size_t)ranks, sizeof(struct peer_queues *))};
  TAILQ_INIT(&matcher->polled);
  TAILQ_INIT(&matcher->unmatched);
  TAILQ_INIT(&matcher->finished);
  return matcher->peers ? mcclSuccess : error_no_memory();
}

void matcher_free(struct matcher *matcher) {
  for (struct unexpected_message *next, *unexpected = TAILQ_FIRST(&matcher->unmatched); unexpected;
       unexpected = next) {
    next = TAILQ_NEXT(unexpected, queue);
    free(unexpected);
  }
  for (int rank = 0; matcher->peers && rank < matcher->ranks; rank++) free(matcher->peers[rank]);
  free(matcher->peers);
  multimap_free(&matcher->posted);
  multimap_free(&matcher->unexpected);
  multimap_free(&matcher->awaiting_cts);
}

static mcclResult_t open_peer(struct matcher *matcher, int rank) {
  if (matcher->peers[rank]) return mcclSuccess;
  struct link *link = NULL;
  if (rank != matcher->rank) {
    link = matcher->link_source.open(matcher->link_source.context, rank, CHANNEL_POINT_TO_POINT);
    if (!link) return mcclSystemError;
  }
  struct peer_queues *peer = malloc(sizeof *peer);
  if (!peer) return error_no_memory();
  *peer = (struct peer_queues){.rank = rank, .link = link, .credit = EAGER_CREDIT_BYTES};
  TAILQ_INIT(&peer->unsent);

  TAILQ_INIT(&peer->sending);
  TAILQ_INIT(&peer->cts_unsent);
  TAILQ_INIT(&peer->receiving);

  matcher->peers[rank] = peer;
  return mcclSuccess;
}

static void move(struct transfer *transfer, struct transfer_queue *from,
                 struct transfer_queue *to) {
  TAILQ_REMOVE(from, transfer, queue);
  TAILQ_INSERT_TAIL(to, transfer, queue);
}

/* The transfer is in no queue. */
static void finish(struct matcher *matcher, struct transfer *transfer) {
  matcher->peers[transfer->peer]->transfers--;
  TAILQ_INSERT_TAIL(&matcher->finished, transfer, queue);
}

static uint64_t key_of(int peer, uint32_t tag_or_number) {
  return (uint64_t)(uint32_t)peer << 32 | tag_or_number;
}

static struct transfer *find_transfer(struct multimap *map, int peer, uint32_t tag_or_number) {
  struct multimap_node *node = multimap_first(map, key_of(peer, tag_or_number));
  return node ? CONTAINER_OF(node, struct transfer, node) : NULL;
}

/* Takes the oldest receive that matches, or returns NULL. */
static struct transfer *take_receive(struct matcher *matcher, int source, int tag) {
  struct transfer *receive = find_transfer(&matcher->posted, source, (uint32_t)tag);
  struct transfer *from_any = matcher->any_source_receives > 0
                                  ? find_transfer(&matcher->posted, MCCL_ANY_SOURCE, (uint32_t)tag)
                                  : NULL;
  if (from_any && (!receive || from_any->order < receive->order)) receive = from_any;
  if (receive) multimap_remove(&matcher->posted, &receive->node);
  return receive;
}

/* The type may be one that this rank does not know. */
static size_t count_of(size_t bytes, mcclDataType_t type) {
  size_t element_bytes = type_bytes(type);
  return element_bytes ? bytes / element_bytes : bytes;
}

static mcclResult_t check_fit(const struct matcher *matcher, const struct transfer *receive,
                              int source, const union match_header *header) {
  bool fits = receive->exact ? header->bytes == receive->bytes : header->bytes <= receive->bytes;
  if (fits && header->type == receive->type) return mcclSuccess;
  return error_raise(mcclInvalidUsage,
                     "rank %d sent %zu elements of %s with tag %d, but rank %d receives %s%zu of "
                     "%s: make the two calls agree",
                     source, count_of(header->bytes, header->type), type_name(header->type),
                     header->tag, matcher->rank, receive->exact ? "" : "at most ",
                     count_of(receive->bytes, receive->type), type_name(receive->type));
}

/* Gives a message to a posted receive. `own_send` is the send, if the message is an RTS from this
 * rank to itself. */
static mcclResult_t deliver(struct matcher *matcher, struct transfer *receive,
                            struct peer_queues *peer, const union match_header *header,
                            const void *payload, struct transfer *own_send) {
  mcclResult_t result = check_fit(matcher, receive, peer->rank, header);
  if (result != mcclSuccess) return result;
  if (receive->peer == MCCL_ANY_SOURCE) {
    matcher->any_source_receives--;
    peer->transfers++;
  }
  receive->peer = peer->rank;
  receive->bytes = header->bytes;
  receive->number = header->number;
  if (header->kind == MATCH_RTS && !own_send) {
    TAILQ_INSERT_TAIL(&peer->cts_unsent, receive, queue);
    return mcclSuccess;
  }
  if (own_send) {
    TAILQ_INSERT_TAIL(&peer->sending, own_send, queue);
    TAILQ_INSERT_TAIL(&peer->receiving, receive, queue);
    return mcclSuccess;
  }
  transfer_write(receive, 0, header->bytes, payload);
  *(peer->link ? &peer->credit_to_return : &peer->credit) += header->bytes + EAGER_OVERHEAD_BYTES;
  finish(matcher, receive);
  return mcclSuccess;
}

static mcclResult_t match_or_queue(struct matcher *matcher, struct peer_queues *peer,
                                   const union match_header *header, const void *payload,
                                   struct transfer *own_send) {
  struct transfer *receive = take_receive(matcher, peer->rank, header->tag);
  if (receive) return deliver(matcher, receive, peer, header, payload, own_send);

  size_t eager_bytes = header->kind == MATCH_EAGER && payload ? header->bytes : 0;
  struct unexpected_message *unexpected = malloc(sizeof *unexpected + eager_bytes);
  if (!unexpected) return error_no_memory();
  *unexpected = (struct unexpected_message){.peer = peer, .header = *header, .own_send = own_send};
  if (eager_bytes > 0) memcpy(unexpected->payload, payload, eager_bytes);
  TAILQ_INSERT_TAIL(&matcher->unmatched, unexpected, queue);
  multimap_add(&matcher->unexpected, &unexpected->by_source,
               key_of(peer->rank, (uint32_t)header->tag));
  multimap_add(&matcher->unexpected, &unexpected->by_tag,
               key_of(MCCL_ANY_SOURCE, (uint32_t)header->tag));
  return mcclSuccess;
}

static mcclResult_t post_receive(struct matcher *matcher, struct transfer *receive) {
  uint64_t key = key_of(receive->peer, (uint32_t)receive->tag);
  struct multimap_node *node = multimap_first(&matcher->unexpected, key);
  if (!node) {
    receive->order = matcher->receives_posted++;
    multimap_add(&matcher->posted, &receive->node, key);
    return mcclSuccess;
  }
  struct unexpected_message *unexpected =
      receive->peer == MCCL_ANY_SOURCE ? CONTAINER_OF(node, struct unexpected_message, by_tag)
                                       : CONTAINER_OF(node, struct unexpected_message, by_source);
  multimap_remove(&matcher->unexpected, &unexpected->by_source);
  multimap_remove(&matcher->unexpected, &unexpected->by_tag);
  TAILQ_REMOVE(&matcher->unmatched, unexpected, queue);
  mcclResult_t result = deliver(matcher, receive, unexpected->peer, &unexpected->header,
                                unexpected->payload, unexpected->own_send);
  free(unexpected);
  return result;
}

static union match_header first_header(const struct matcher *matcher,
                                       const struct peer_queues *peer,
                                       const struct transfer *send) {
  bool is_eager =
      send->bytes <= matcher->message_bytes && send->bytes + EAGER_OVERHEAD_BYTES <= peer->credit;
  return (union match_header){.kind = is_eager ? MATCH_EAGER : MATCH_RTS,
                              .type = send->type,
                              .tag = send->tag,
                              .number = send->number,
                              .bytes = send->bytes};
}

static void mark_started(struct matcher *matcher, struct peer_queues *peer, struct transfer *send,
                         const union match_header *header) {
  TAILQ_REMOVE(&peer->unsent, send, queue);
  if (header->kind == MATCH_EAGER) {
    peer->credit -= send->bytes + EAGER_OVERHEAD_BYTES;
    finish(matcher, send);
  } else if (peer->link) {
    multimap_add(&matcher->awaiting_cts, &send->node, key_of(peer->rank, send->number));
  }
}

static mcclResult_t post_send(struct matcher *matcher, struct transfer *send) {
  struct peer_queues *peer = matcher->peers[send->peer];
  send->number = peer->next_send_number++;
  TAILQ_INSERT_TAIL(&peer->unsent, send, queue);
  if (peer->link) return mcclSuccess;
  union match_header header = first_header(matcher, peer, send);
  mark_started(matcher, peer, send, &header);
  if (header.kind == MATCH_RTS) return match_or_queue(matcher, peer, &header, NULL, send);
  void *send_buffer = send->box ? malloc(send->bytes) : NULL;
  if (send->box && !send_buffer) return error_no_memory();
  mcclResult_t result = match_or_queue(matcher, peer, &header,
                                       transfer_read(send, 0, send->bytes, send_buffer), NULL);
  free(send_buffer);
  return result;
}

static mcclResult_t poll_peer(struct matcher *matcher, int rank) {
  mcclResult_t result = open_peer(matcher, rank);
  struct peer_queues *peer = matcher->peers[rank];
  if (!peer || !peer->link || peer->is_listed) return result;
  peer->is_listed = true;
  TAILQ_INSERT_TAIL(&matcher->polled, peer, entry);
  return mcclSuccess;
}

mcclResult_t matcher_post(struct matcher *matcher, struct transfer *transfer) {
  bool any = transfer->peer == MCCL_ANY_SOURCE;
  mcclResult_t result = any ? mcclSuccess : poll_peer(matcher, transfer->peer);
  if (any && matcher->any_source_receives == 0)
    for (int rank = 0; rank < matcher->ranks && result == mcclSuccess; rank++)
      result = poll_peer(matcher, rank);
  if (result != mcclSuccess) return result;
  *(any ? &matcher->any_source_receives : &matcher->peers[transfer->peer]->transfers) += 1;
  transfer->moved_bytes = 0;
  return transfer->sends ? post_send(matcher, transfer) : post_receive(matcher, transfer);
}

/* The payload is the next `bytes` of `send`, which may be NULL if there are none. */
static bool put(struct peer_queues *peer, union match_header header, const struct transfer *send,
                size_t bytes) {
  void *send_buffer = link_reserve(peer->link, bytes);
  if (!send_buffer) return false;
  const void *payload = send ? transfer_read(send, send->moved_bytes, bytes, send_buffer) : NULL;
  link_commit(peer->link, &header.raw, payload, bytes);
  peer->messages++;
  return true;
}

/* The send's buffer stays valid until the send finishes, so the link need not copy from it. */
static bool put_data(struct peer_queues *peer, const struct transfer *send, size_t bytes) {
  union match_header header = {.kind = MATCH_DATA};
  struct link *link = peer->link;
  if (!link->no_copy || send->box) return put(peer, header, send, bytes);
  if (!link_reserve(link, bytes)) return false;
  link->no_copy->send_no_copy(link, &header.raw, send->buffer + send->moved_bytes, bytes);
  peer->messages++;
  return true;
}

static size_t next_data_bytes(const struct matcher *matcher, const struct transfer *transfer) {
  size_t left = transfer->bytes - transfer->moved_bytes;
  return left < matcher->message_bytes ? left : matcher->message_bytes;
}

/* Data is sent in the order of the CTS messages, so it needs no identifier. Each pass sends one
 * data message, so that a long send does not keep this rank from receiving. */
static void transmit(struct matcher *matcher, struct peer_queues *peer) {
  struct transfer *transfer;
  if (peer->credit_to_return >= EAGER_CREDIT_BYTES / 4 &&
      put(peer, (union match_header){.kind = MATCH_CREDIT, .bytes = peer->credit_to_return}, NULL,
          0))
    peer->credit_to_return = 0;
  while ((transfer = TAILQ_FIRST(&peer->cts_unsent)) &&
         put(peer, (union match_header){.kind = MATCH_CTS, .number = transfer->number}, NULL, 0))
    move(transfer, &peer->cts_unsent, &peer->receiving);
  while ((transfer = TAILQ_FIRST(&peer->unsent))) {
    union match_header header = first_header(matcher, peer, transfer);
    if (!put(peer, header, transfer, header.kind == MATCH_EAGER ? transfer->bytes : 0)) break;
    mark_started(matcher, peer, transfer, &header);
  }
  if (!(transfer = TAILQ_FIRST(&peer->sending))) return;
  size_t bytes = next_data_bytes(matcher, transfer);
  if (!put_data(peer, transfer, bytes)) return;
  transfer->moved_bytes += bytes;
  if (transfer->moved_bytes < transfer->bytes) return;
  link_detach_buffers(peer->link);
  TAILQ_REMOVE(&peer->sending, transfer, queue);
  finish(matcher, transfer);
}

static bool handle_cts(struct matcher *matcher, struct peer_queues *peer, uint32_t number) {
  struct transfer *send = find_transfer(&matcher->awaiting_cts, peer->rank, number);
  if (!send) return false;
  multimap_remove(&matcher->awaiting_cts, &send->node);
  TAILQ_INSERT_TAIL(&peer->sending, send, queue);
  return true;
}

static bool handle_data(struct matcher *matcher, struct peer_queues *peer,
                        const struct link_message *message) {
  struct transfer *receive = TAILQ_FIRST(&peer->receiving);
  if (!receive || message->bytes != next_data_bytes(matcher, receive)) return false;
  transfer_write(receive, receive->moved_bytes, message->bytes, message->payload);
  receive->moved_bytes += message->bytes;
  if (receive->moved_bytes < receive->bytes) return true;
  TAILQ_REMOVE(&peer->receiving, receive, queue);
  finish(matcher, receive);
  return true;
}

static mcclResult_t handle_message(struct matcher *matcher, struct peer_queues *peer,
                                   const struct link_message *message) {
  const union match_header header = {.raw = *message->header};
  if (header.kind == MATCH_RTS || (header.kind == MATCH_EAGER && header.bytes == message->bytes))
    return match_or_queue(matcher, peer, &header, message->payload, NULL);
  if (header.kind == MATCH_CTS && handle_cts(matcher, peer, header.number)) return mcclSuccess;
  if (header.kind == MATCH_DATA && handle_data(matcher, peer, message)) return mcclSuccess;
  if (header.kind != MATCH_CREDIT)
    return error_raise(
        mcclInternalError,
        "rank %d sent a point-to-point message that the protocol does not allow here", peer->rank);
  peer->credit += header.bytes;
  return mcclSuccess;
}

/* Messages for which nothing waits stay in the link, where they cost no extra memory. */
static bool is_polled(const struct matcher *matcher, const struct peer_queues *peer) {
  return peer->transfers > 0 || matcher->any_source_receives > 0;
}

/* Copies the next piece of a long message from this rank to itself. Returns whether there was one.
 */
static bool copy_to_self(struct matcher *matcher) {
  struct peer_queues *self = matcher->peers[matcher->rank];
  struct transfer *send = self ? TAILQ_FIRST(&self->sending) : NULL;
  if (!send) return false;
  struct transfer *receive = TAILQ_FIRST(&self->receiving);
  size_t bytes = next_data_bytes(matcher, send);
  transfer_copy(receive, send, send->moved_bytes, bytes);
  send->moved_bytes += bytes;
  self->messages++;
  if (send->moved_bytes < send->bytes) return true;
  TAILQ_REMOVE(&self->sending, send, queue);
  TAILQ_REMOVE(&self->receiving, receive, queue);
  finish(matcher, send);
  finish(matcher, receive);
  return true;
}

mcclResult_t matcher_advance(struct matcher *matcher, bool *moved) {
  *moved |= copy_to_self(matcher);
  for (struct peer_queues *next, *peer = TAILQ_FIRST(&matcher->polled); peer; peer = next) {
    next = TAILQ_NEXT(peer, entry);
    if (!is_polled(matcher, peer)) {
      TAILQ_REMOVE(&matcher->polled, peer, entry);
      peer->is_listed = false;
      continue;
    }
    uint64_t before = peer->messages;
    transmit(matcher, peer);
    struct link_message message;
    if (is_polled(matcher, peer) && link_peek(peer->link, &message)) {
      mcclResult_t result = handle_message(matcher, peer, &message);
      if (result != mcclSuccess) return result;
      link_release(peer->link);
      peer->messages++;
    }
    matcher->messages += peer->messages - before;
    *moved |= peer->messages != before;
  }
  return mcclSuccess;
}

void matcher_abandon(struct matcher *matcher) {
  for (struct peer_queues *peer = TAILQ_FIRST(&matcher->polled); peer;
       peer = TAILQ_NEXT(peer, entry))
    link_detach_buffers(peer->link);
}

uint64_t matcher_activity(const struct matcher *matcher, const struct transfer *transfer) {
  if (transfer->peer == MCCL_ANY_SOURCE) return matcher->messages;
  return matcher->peers[transfer->peer]->messages;
}
