#include "mccl/control/router.h"

#include <stdlib.h>
#include <sys/queue.h>

#include "transport/os/clock.h"
#include "transport/os/fork_guard.h"

/* The pause before a resend grows, because a message may be passed to every connection. */
static const uint64_t first_pause_ns = 200 * NS_PER_MS;
static const uint64_t longest_pause_ns = 2 * NS_PER_S;

enum {
  SERIAL_WINDOW = 64,         /* the bits of an origin's `seen` */
  MAX_RESENT = SERIAL_WINDOW, /* at once, so that they fit in that window in any order */
};

struct queued_message {
  STAILQ_ENTRY(queued_message) link;
  uint32_t sequence;
  size_t size;
  uint8_t bytes[];
};

/* What a pair has once it uses relays. */
struct session {
  LIST_ENTRY(session) link;
  int rank;
  struct aead *sealer, *opener;
  uint32_t sent, received; /* the last sequence numbers */
  bool has_heard;
  STAILQ_HEAD(, queued_message) unacknowledged;
  uint64_t pause_ns, resend_ns;
};

struct origin {
  uint64_t latest_serial;
  uint64_t seen; /* bit k stands for the serial that is k before the latest */
  struct session *session;
};

struct router {
  struct peers *peers;
  const struct liveness *liveness;
  struct peers_handlers handlers;
  int rank, ranks;
  struct secret secret;
  struct key_pair *key_pair; /* NULL on one machine, where nothing is relayed */
  uint64_t serial;
  LIST_HEAD(, session) sessions;
  struct origin origins[];
};

struct router *router_open(struct peers *peers, const struct liveness *liveness,
                           const struct membership *membership,
                           const struct peers_handlers *handlers, struct public_key *own_key) {
  struct router *made = calloc(1, sizeof *made + (size_t)membership->ranks * sizeof *made->origins);
  if (!made) return NULL;
  *made = (struct router){.peers = peers,
                          .liveness = liveness,
                          .handlers = *handlers,
                          .rank = membership->rank,
                          .ranks = membership->ranks,
                          .secret = membership->secret};
  if (membership->one_machine) return made;
  if (!fork_guard_is_exiting()) made->key_pair = key_pair_new(own_key);
  if (made->key_pair) return made;
  router_close(made);
  return NULL;
}

static void drop_through(struct session *session, uint32_t sequence) {
  struct queued_message *first;
  while ((first = STAILQ_FIRST(&session->unacknowledged)) && first->sequence <= sequence) {
    STAILQ_REMOVE_HEAD(&session->unacknowledged, link);
    keys_wipe(first->bytes, first->size);
    free(first);
    session->pause_ns = first_pause_ns;
  }
}

static void free_session(struct session *session) {
  drop_through(session, UINT32_MAX);
  if (!fork_guard_is_exiting()) {
    aead_destroy(session->sealer);
    aead_destroy(session->opener);
  }
  free(session);
}

void router_close(struct router *router) {
  if (!router) return;
  for (int rank = 0; rank < router->ranks; rank++)
    if (router->origins[rank].session) free_session(router->origins[rank].session);
  if (!fork_guard_is_exiting()) key_pair_free(router->key_pair);
  keys_wipe(&router->secret, sizeof router->secret);
  free(router);
}

static struct aead *cipher_from(int sender, const struct secret *shared) {
  const uint8_t context[] = {(uint8_t)(sender >> 8), (uint8_t)sender};
  uint8_t key[AEAD_KEY_BYTES];
  bool derived = keys_expand(key, sizeof key, shared, "relay key", context, sizeof context);
  struct aead *cipher = derived ? aead_create(AEAD_OPENSSL, key) : NULL;
  keys_wipe(key, sizeof key);
  return cipher;
}

/* Returns NULL if it cannot be made now. */
static struct session *session_with(struct router *router, int rank) {
  struct session *session = router->origins[rank].session;
  if (session || !router->key_pair || fork_guard_is_exiting()) return session;
  if (!(session = malloc(sizeof *session))) return NULL;
  *session = (struct session){.rank = rank, .pause_ns = first_pause_ns};
  STAILQ_INIT(&session->unacknowledged);
  struct control_address address = peers_address(router->peers, rank);
  struct secret shared;
  if (key_pair_derive(router->key_pair, &address.key, &router->secret, &shared)) {
    session->sealer = cipher_from(router->rank, &shared);
    session->opener = cipher_from(rank, &shared);
  }
  keys_wipe(&shared, sizeof shared);
  if (!session->sealer || !session->opener) {
    free_session(session);
    return NULL;
  }
  LIST_INSERT_HEAD(&router->sessions, session, link);
  return router->origins[rank].session = session;
}

/* The serial is the nonce, and the other two numbers are authenticated with the payload. */
struct cipher_input {
  uint8_t nonce[AEAD_NONCE_BYTES], header[2 * sizeof(uint32_t)];
};

static struct cipher_input cipher_input_of(struct relayed_message message) {
  struct cipher_input input = {{0}, {0}};
  struct codec codec = codec_writer(input.nonce, sizeof input.nonce);
  codec_u64(&codec, &message.serial);
  codec = codec_writer(input.header, sizeof input.header);
  codec_u32(&codec, &message.sequence);
  codec_u32(&codec, &message.acknowledged);
  return input;
}

/* No relay leads to a rank that nobody hears. Everyone has something to tell it, and so many floods
 * would hold up the survivors' recovery. */
static bool is_silent(const struct router *router, int rank) {
  return liveness_silence_ns(router->liveness, rank) >= LIVENESS_TICK_NS * 3 / 2;
}

static void pass_on(struct router *router, int from, const struct relayed_message *relayed) {
  struct message message = {MESSAGE_RELAYED, .relayed = *relayed};
  if (peers_state(router->peers, relayed->destination) == PEER_CONNECTED)
    peers_offer(router->peers, relayed->destination, &message);
  else if (!is_silent(router, relayed->destination))
    peers_offer_to_all(router->peers, from, &message);
}

/* Without bytes, it sends only the acknowledgement. */
static void transmit(struct router *router, struct session *session, uint32_t sequence,
                     const uint8_t *bytes, size_t size) {
  if (fork_guard_is_exiting()) return;
  uint8_t sealed[MESSAGE_MAX_BYTES + AEAD_TAG_BYTES];
  struct relayed_message message = {.origin = router->rank,
                                    .destination = session->rank,
                                    .serial = ++router->serial,
                                    .sequence = sequence,
                                    .acknowledged = session->received,
                                    .sealed = {sealed, size + AEAD_TAG_BYTES}};
  struct cipher_input input = cipher_input_of(message);
  if (aead_seal(session->sealer, input.nonce, input.header, sizeof input.header, bytes, size,
                sealed))
    pass_on(router, router->rank, &message);
}

static void send_by_relay(struct router *router, struct session *session,
                          const struct message *message) {
  uint8_t bytes[MESSAGE_MAX_BYTES];
  size_t size = message_encode(message, bytes);
  struct queued_message *queued = malloc(sizeof *queued + size);
  if (queued) {
    *queued = (struct queued_message){.sequence = ++session->sent, .size = size};
    memcpy(queued->bytes, bytes, size);
    if (STAILQ_EMPTY(&session->unacknowledged))
      session->resend_ns = deadline_after(session->pause_ns);
    STAILQ_INSERT_TAIL(&session->unacknowledged, queued, link);
    transmit(router, session, queued->sequence, bytes, size);
  }
  keys_wipe(bytes, size);
}

bool router_has_route(const struct router *router, int rank) {
  return peers_state(router->peers, rank) == PEER_CONNECTED ||
         (router->origins[rank].session && !peers_is_gone(router->peers, rank));
}

bool router_connect(struct router *router, int rank) {
  peers_connect(router->peers, rank);
  if (peers_is_out_of_reach(router->peers, rank)) session_with(router, rank);
  return router_has_route(router, rank);
}

void router_send(struct router *router, int rank, const struct message *message) {
  if (peers_is_out_of_reach(router->peers, rank)) session_with(router, rank);
  if (router->origins[rank].session)
    send_by_relay(router, router->origins[rank].session, message);
  else
    peers_send(router->peers, rank, message);
}

void router_offer(struct router *router, int rank, const struct message *message) {
  uint8_t bytes[MESSAGE_MAX_BYTES];
  if (peers_state(router->peers, rank) == PEER_CONNECTED)
    peers_offer(router->peers, rank, message);
  else if (router->origins[rank].session)
    transmit(router, router->origins[rank].session, 0, bytes, message_encode(message, bytes));
}

/* A serial from before the window counts as seen. If it was not, its message is resent. */
static bool is_first_sight(struct origin *origin, uint64_t serial) {
  if (serial > origin->latest_serial) {
    uint64_t step = serial - origin->latest_serial;
    origin->seen = step < SERIAL_WINDOW ? origin->seen << step : 0;
    origin->latest_serial = serial;
  }
  uint64_t age = origin->latest_serial - serial;
  if (age >= SERIAL_WINDOW || (origin->seen >> age & 1)) return false;
  origin->seen |= UINT64_C(1) << age;
  return true;
}

static void deliver(struct router *router, const struct relayed_message *relayed) {
  struct session *session = session_with(router, relayed->origin);
  if (!session || relayed->sealed.size < AEAD_TAG_BYTES) return;
  uint8_t bytes[MESSAGE_MAX_BYTES];
  size_t size = relayed->sealed.size - AEAD_TAG_BYTES;
  struct cipher_input input = cipher_input_of(*relayed);
  if (!aead_open(session->opener, input.nonce, input.header, sizeof input.header,
                 relayed->sealed.bytes, size, bytes))
    return;
  session->has_heard = true;
  drop_through(session, relayed->acknowledged);
  bool is_next = relayed->sequence == session->received + 1;
  session->received += is_next;
  if (relayed->sequence != 0) transmit(router, session, 0, bytes, 0);
  struct message message;
  if ((is_next || relayed->sequence == 0) && message_parse(&message, bytes, size) &&
      (message_is_for_group(&message) || message.type == MESSAGE_SIGNAL))
    router->handlers.on_message(router->handlers.context, relayed->origin, &message);
  keys_wipe(bytes, size);
  keys_wipe(&message, sizeof message);
}

void router_receive(struct router *router, int from, const struct relayed_message *message) {
  if (message->origin >= router->ranks || message->destination >= router->ranks ||
      message->origin == router->rank ||
      !is_first_sight(&router->origins[message->origin], message->serial))
    return;
  if (message->destination == router->rank)
    deliver(router, message);
  else if (!peers_is_gone(router->peers, message->destination))
    pass_on(router, from, message);
}

static void resend(struct router *router, struct session *session) {
  const struct queued_message *queued = STAILQ_FIRST(&session->unacknowledged);
  for (int count = 0; queued && count < MAX_RESENT; count++, queued = STAILQ_NEXT(queued, link))
    transmit(router, session, queued->sequence, queued->bytes, queued->size);
  session->resend_ns = deadline_after(session->pause_ns);
}

void router_resend(struct router *router) {
  struct session *session;
  LIST_FOREACH(session, &router->sessions, link) {
    if (peers_is_gone(router->peers, session->rank)) drop_through(session, UINT32_MAX);
    if (STAILQ_EMPTY(&session->unacknowledged) || clock_now_ns() < session->resend_ns ||
        is_silent(router, session->rank))
      continue;
    resend(router, session);
    session->pause_ns = earlier(session->pause_ns * 5 / 4, longest_pause_ns);
  }
}

void router_note_connection(struct router *router, int rank) {
  if (router->origins[rank].session) resend(router, router->origins[rank].session);
}

bool router_has_heard(const struct router *router, int rank) {
  return router->origins[rank].session && router->origins[rank].session->has_heard;
}

bool router_is_settled(const struct router *router) {
  const struct session *session;
  LIST_FOREACH(session, &router->sessions, link) {
    if (!STAILQ_EMPTY(&session->unacknowledged) && !peers_is_gone(router->peers, session->rank))
      return false;
  }
  return true;
}
