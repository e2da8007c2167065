#include "mccl/exec/matcher.h"

#include <stdlib.h>
#include <string.h>

#include "mccl/base/error.h"
#include "mccl/kernels/types.h"

enum {
  KEPT_BYTES = 256 << 10, /* of unmatched short messages from one sender */
  KEEPING_COST = 128,     /* charged for each, so that empty ones are bounded too */
};

/* These numbers are on the wire. */
enum notice_kind { NOTICE_SHORT = 1, NOTICE_OFFER, NOTICE_ACCEPT, NOTICE_PIECE, NOTICE_CREDIT };

union notice {
  struct link_header header;
  struct {
    uint32_t kind;
    uint32_t type;
    int32_t tag;
    uint32_t number; /* of the offer */
    uint64_t bytes;  /* in the whole message, or of credit */
  };
};

/* A short message or an offer for which no receive has been posted. */
struct arrival {
  TAILQ_ENTRY(arrival) queue;
  struct partner *partner;
  union notice notice;
  struct transfer *own_send; /* behind an offer from this rank to itself */
  char payload[];
};

struct partner {
  SLIST_ENTRY(partner) entry;
  int rank;
  struct link *link;                              /* NULL for this rank itself */
  struct transfer_queue unsent, offered, sending; /* the stages of a send */
  struct transfer_queue accepting, receiving;     /* and of a receive that has matched an offer */
  int transfers;                                  /* unfinished ones with this peer */
  uint32_t offers;
  size_t credit, credit_owed;
  uint64_t messages;
};

mcclResult_t matcher_init(struct matcher *matcher, int rank, int ranks, size_t message_bytes,
                          struct link_source link_source) {
  *matcher = (struct matcher){.rank = rank,
                              .ranks = ranks,
                              .message_bytes = message_bytes,
                              .link_source = link_source,
                              .partners = calloc((size_t)ranks, sizeof(struct partner *))};
  TAILQ_INIT(&matcher->posted);
  TAILQ_INIT(&matcher->unmatched);
  TAILQ_INIT(&matcher->finished);
  return matcher->partners ? mcclSuccess : error_no_memory();
}

void matcher_free(struct matcher *matcher) {
  for (struct arrival *next, *arrival = TAILQ_FIRST(&matcher->unmatched); arrival; arrival = next) {
    next = TAILQ_NEXT(arrival, queue);
    free(arrival);
  }
  for (int rank = 0; matcher->partners && rank < matcher->ranks; rank++)
    free(matcher->partners[rank]);
  free(matcher->partners);
}

static mcclResult_t meet(struct matcher *matcher, int rank) {
  if (matcher->partners[rank]) return mcclSuccess;
  struct link *link = NULL;
  if (rank != matcher->rank) {
    link = matcher->link_source.open(matcher->link_source.context, rank, CHANNEL_POINT_TO_POINT);
    if (!link) return mcclSystemError;
  }
  struct partner *partner = malloc(sizeof *partner);
  if (!partner) return error_no_memory();
  *partner = (struct partner){.rank = rank, .link = link, .credit = KEPT_BYTES};
  TAILQ_INIT(&partner->unsent);
  TAILQ_INIT(&partner->offered);
  TAILQ_INIT(&partner->sending);
  TAILQ_INIT(&partner->accepting);
  TAILQ_INIT(&partner->receiving);
  if (link) SLIST_INSERT_HEAD(&matcher->known, partner, entry);
  matcher->partners[rank] = partner;
  return mcclSuccess;
}

static void move(struct transfer *transfer, struct transfer_queue *from,
                 struct transfer_queue *to) {
  TAILQ_REMOVE(from, transfer, queue);
  TAILQ_INSERT_TAIL(to, transfer, queue);
}

static void finish(struct matcher *matcher, struct transfer *transfer,
                   struct transfer_queue *from) {
  matcher->partners[transfer->peer]->transfers--;
  move(transfer, from, &matcher->finished);
}

static bool matches(const struct transfer *receive, int source, const union notice *notice) {
  return receive->tag == notice->tag &&
         (receive->peer == source || receive->peer == MCCL_ANY_SOURCE);
}

static mcclResult_t check_fit(const struct matcher *matcher, const struct transfer *receive,
                              int source, const union notice *notice) {
  bool fits = receive->exact ? notice->bytes == receive->bytes : notice->bytes <= receive->bytes;
  if (fits && notice->type == receive->type) return mcclSuccess;
  size_t sent_bytes = type_bytes(notice->type) ? type_bytes(notice->type) : 1;
  return error_raise(mcclInvalidUsage,
                     "rank %d sent %zu elements of %s with tag %d, but rank %d receives %s%zu of "
                     "%s: make the two calls agree",
                     source, (size_t)notice->bytes / sent_bytes, type_name(notice->type),
                     notice->tag, matcher->rank, receive->exact ? "" : "at most ",
                     receive->bytes / type_bytes(receive->type), type_name(receive->type));
}

/* Gives a message to a posted receive. `own_send` stands behind an offer from this rank. */
static mcclResult_t deliver(struct matcher *matcher, struct transfer *receive,
                            struct partner *partner, const union notice *notice,
                            const void *payload, struct transfer *own_send) {
  mcclResult_t result = check_fit(matcher, receive, partner->rank, notice);
  if (result != mcclSuccess) return result;
  if (receive->peer == MCCL_ANY_SOURCE) {
    matcher->any_source_receives--;
    partner->transfers++;
  }
  receive->peer = partner->rank;
  receive->bytes = notice->bytes;
  receive->number = notice->number;
  if (notice->kind == NOTICE_OFFER && !own_send) {
    move(receive, &matcher->posted, &partner->accepting);
    return mcclSuccess;
  }
  if (own_send)
    transfer_copy(receive, own_send);
  else
    transfer_write(receive, 0, notice->bytes, payload);
  if (own_send)
    finish(matcher, own_send, &partner->offered);
  else
    *(partner->link ? &partner->credit_owed : &partner->credit) += notice->bytes + KEEPING_COST;
  finish(matcher, receive, &matcher->posted);
  return mcclSuccess;
}

static mcclResult_t arrive(struct matcher *matcher, struct partner *partner,
                           const union notice *notice, const void *payload,
                           struct transfer *own_send) {
  for (struct transfer *receive = TAILQ_FIRST(&matcher->posted); receive;
       receive = TAILQ_NEXT(receive, queue))
    if (matches(receive, partner->rank, notice))
      return deliver(matcher, receive, partner, notice, payload, own_send);

  size_t kept = notice->kind == NOTICE_SHORT ? notice->bytes : 0;
  struct arrival *arrival = malloc(sizeof *arrival + kept);
  if (!arrival) return error_no_memory();
  *arrival = (struct arrival){.partner = partner, .notice = *notice, .own_send = own_send};
  if (kept > 0) memcpy(arrival->payload, payload, kept);
  TAILQ_INSERT_TAIL(&matcher->unmatched, arrival, queue);
  return mcclSuccess;
}

static mcclResult_t post_receive(struct matcher *matcher, struct transfer *receive) {
  TAILQ_INSERT_TAIL(&matcher->posted, receive, queue);
  struct arrival *arrival = TAILQ_FIRST(&matcher->unmatched);
  while (arrival && !matches(receive, arrival->partner->rank, &arrival->notice))
    arrival = TAILQ_NEXT(arrival, queue);
  if (!arrival) return mcclSuccess;
  TAILQ_REMOVE(&matcher->unmatched, arrival, queue);
  mcclResult_t result = deliver(matcher, receive, arrival->partner, &arrival->notice,
                                arrival->payload, arrival->own_send);
  free(arrival);
  return result;
}

static union notice announcement(const struct matcher *matcher, const struct partner *partner,
                                 const struct transfer *send) {
  bool is_short =
      send->bytes <= matcher->message_bytes && send->bytes + KEEPING_COST <= partner->credit;
  return (union notice){.kind = is_short ? NOTICE_SHORT : NOTICE_OFFER,
                        .type = send->type,
                        .tag = send->tag,
                        .number = send->number,
                        .bytes = send->bytes};
}

static void mark_announced(struct matcher *matcher, struct partner *partner, struct transfer *send,
                           const union notice *notice) {
  if (notice->kind == NOTICE_OFFER) {
    move(send, &partner->unsent, &partner->offered);
    return;
  }
  partner->credit -= send->bytes + KEEPING_COST;
  finish(matcher, send, &partner->unsent);
}

static mcclResult_t post_send(struct matcher *matcher, struct transfer *send) {
  struct partner *partner = matcher->partners[send->peer];
  send->number = partner->offers++;
  TAILQ_INSERT_TAIL(&partner->unsent, send, queue);
  if (partner->link) return mcclSuccess;
  union notice notice = announcement(matcher, partner, send);
  mark_announced(matcher, partner, send, &notice);
  if (notice.kind == NOTICE_OFFER) return arrive(matcher, partner, &notice, NULL, send);
  void *room = send->box ? malloc(send->bytes) : NULL;
  if (send->box && !room) return error_no_memory();
  mcclResult_t result =
      arrive(matcher, partner, &notice, transfer_read(send, 0, send->bytes, room), NULL);
  free(room);
  return result;
}

mcclResult_t matcher_post(struct matcher *matcher, struct transfer *transfer) {
  bool any = transfer->peer == MCCL_ANY_SOURCE;
  int last = any ? matcher->ranks - 1 : transfer->peer;
  for (int rank = any ? 0 : transfer->peer; rank <= last; rank++) {
    mcclResult_t result = meet(matcher, rank);
    if (result != mcclSuccess) return result;
  }
  *(any ? &matcher->any_source_receives : &matcher->partners[transfer->peer]->transfers) += 1;
  transfer->moved_bytes = 0;
  return transfer->sends ? post_send(matcher, transfer) : post_receive(matcher, transfer);
}

/* The payload is the next `bytes` of `send`, which may be NULL if there are none. */
static bool put(struct partner *partner, union notice notice, const struct transfer *send,
                size_t bytes) {
  void *room = link_reserve(partner->link, bytes);
  if (!room) return false;
  const void *payload = send ? transfer_read(send, send->moved_bytes, bytes, room) : NULL;
  link_commit(partner->link, &notice.header, payload, bytes);
  partner->messages++;
  return true;
}

/* The link need not copy a piece while the send that it is from goes on. */
static bool put_piece(struct partner *partner, const struct transfer *send, size_t bytes) {
  union notice notice = {.kind = NOTICE_PIECE};
  struct link *link = partner->link;
  if (!link->no_copy || send->box) return put(partner, notice, send, bytes);
  if (!link_reserve(link, bytes)) return false;
  link->no_copy->send_no_copy(link, &notice.header, send->buffer + send->moved_bytes, bytes);
  partner->messages++;
  return true;
}

static size_t next_piece_bytes(const struct matcher *matcher, const struct transfer *transfer) {
  size_t left = transfer->bytes - transfer->moved_bytes;
  return left < matcher->message_bytes ? left : matcher->message_bytes;
}

/* Pieces go in the order of acceptance, so they need no name. One a pass, so that a long message
 * does not keep this rank from receiving. */
static void transmit(struct matcher *matcher, struct partner *partner) {
  struct transfer *transfer;
  if (partner->credit_owed >= KEPT_BYTES / 4 &&
      put(partner, (union notice){.kind = NOTICE_CREDIT, .bytes = partner->credit_owed}, NULL, 0))
    partner->credit_owed = 0;
  while ((transfer = TAILQ_FIRST(&partner->accepting)) &&
         put(partner, (union notice){.kind = NOTICE_ACCEPT, .number = transfer->number}, NULL, 0))
    move(transfer, &partner->accepting, &partner->receiving);
  while ((transfer = TAILQ_FIRST(&partner->unsent))) {
    union notice notice = announcement(matcher, partner, transfer);
    if (!put(partner, notice, transfer, notice.kind == NOTICE_SHORT ? transfer->bytes : 0)) break;
    mark_announced(matcher, partner, transfer, &notice);
  }
  if (!(transfer = TAILQ_FIRST(&partner->sending))) return;
  size_t bytes = next_piece_bytes(matcher, transfer);
  if (!put_piece(partner, transfer, bytes)) return;
  transfer->moved_bytes += bytes;
  if (transfer->moved_bytes < transfer->bytes) return;
  link_detach_buffers(partner->link);
  finish(matcher, transfer, &partner->sending);
}

static bool take_acceptance(struct partner *partner, uint32_t number) {
  struct transfer *send = TAILQ_FIRST(&partner->offered);
  while (send && send->number != number) send = TAILQ_NEXT(send, queue);
  if (send) move(send, &partner->offered, &partner->sending);
  return send != NULL;
}

static bool take_piece(struct matcher *matcher, struct partner *partner,
                       const struct link_message *message) {
  struct transfer *receive = TAILQ_FIRST(&partner->receiving);
  if (!receive || message->bytes != next_piece_bytes(matcher, receive)) return false;
  transfer_write(receive, receive->moved_bytes, message->bytes, message->payload);
  receive->moved_bytes += message->bytes;
  if (receive->moved_bytes == receive->bytes) finish(matcher, receive, &partner->receiving);
  return true;
}

static mcclResult_t take(struct matcher *matcher, struct partner *partner,
                         const struct link_message *message) {
  const union notice notice = {.header = *message->header};
  if (notice.kind == NOTICE_OFFER ||
      (notice.kind == NOTICE_SHORT && notice.bytes == message->bytes))
    return arrive(matcher, partner, &notice, message->payload, NULL);
  if (notice.kind == NOTICE_ACCEPT && take_acceptance(partner, notice.number)) return mcclSuccess;
  if (notice.kind == NOTICE_PIECE && take_piece(matcher, partner, message)) return mcclSuccess;
  if (notice.kind != NOTICE_CREDIT)
    return error_raise(mcclInternalError, "rank %d sent a message out of turn", partner->rank);
  partner->credit += notice.bytes;
  return mcclSuccess;
}

/* Messages that nothing here waits for stay in the link, where keeping them costs nothing. */
static bool listens_to(const struct matcher *matcher, const struct partner *partner) {
  return partner->transfers > 0 || matcher->any_source_receives > 0;
}

mcclResult_t matcher_advance(struct matcher *matcher, bool *moved) {
  for (struct partner *partner = SLIST_FIRST(&matcher->known); partner;
       partner = SLIST_NEXT(partner, entry)) {
    if (!listens_to(matcher, partner)) continue;
    uint64_t before = partner->messages;
    transmit(matcher, partner);
    struct link_message message;
    if (listens_to(matcher, partner) && link_peek(partner->link, &message)) {
      mcclResult_t result = take(matcher, partner, &message);
      if (result != mcclSuccess) return result;
      link_release(partner->link);
      partner->messages++;
    }
    matcher->messages += partner->messages - before;
    *moved |= partner->messages != before;
  }
  return mcclSuccess;
}

void matcher_abandon(struct matcher *matcher) {
  for (struct partner *partner = SLIST_FIRST(&matcher->known); partner;
       partner = SLIST_NEXT(partner, entry))
    link_detach_buffers(partner->link);
}

uint64_t matcher_activity(const struct matcher *matcher, const struct transfer *transfer) {
  if (transfer->peer == MCCL_ANY_SOURCE) return matcher->messages;
  return matcher->partners[transfer->peer]->messages;
}
