/* What is known about each rank, and how the outcomes of attempts to connect change that. */
#include <errno.h>

#include "mccl/control/peers_private.h"
#include "transport/os/clock.h"

/* An attempt that TCP has not answered by then puts its rank out of reach. */
static const uint64_t answer_within_ns = 200 * NS_PER_MS;

void peers_set_state(struct peers *peers, int rank, enum peer_state state) {
  struct control_peer *peer = &peers->peer[rank];
  /* A rank that was found absent can still turn out to have left or died. */
  if (!peers->listener || peer->state >= PEER_LEFT || peer->state == state) return;
  if (peer->state == PEER_ABSENT && state < PEER_ABSENT) return;
  peer->state = state;
  if (state >= PEER_ABSENT) peer->departure_order = ++peers->departures;
  peers->handlers.on_change(peers->handlers.context, rank);
}

void peers_mark_gone(struct peers *peers, int rank, enum peer_state state) {
  peers->peer[rank].state = state;
  peers->peer[rank].departure_order = ++peers->departures;
}

static void set_out_of_reach(struct peers *peers, int rank, bool is_out) {
  struct control_peer *peer = &peers->peer[rank];
  is_out &= peer->state < PEER_CONNECTED && !peers_share_host(peers, rank, peers->rank);
  if (is_out) peer->dial_answer = DIAL_NO;
  if (peer->is_out_of_reach == is_out) return;
  peer->is_out_of_reach = is_out;
  if (peers->listener) peers->handlers.on_change(peers->handlers.context, rank);
}

/* Another host may have the same private address, and a firewall may reject in a host's name. So a
 * refusal is believed only from a host that has accepted an attempt, and is not silent now. */
static bool believes_refusal(const struct peers *peers, int rank) {
  if (peers_share_host(peers, rank, peers->rank)) return true;
  const struct control_connection *each;
  LIST_FOREACH(each, &peers->connections, link) {
    if (each->is_stalled && peers_share_host(peers, each->rank, rank)) return false;
  }
  for (int other = 0; other < peers->ranks; other++)
    if (peers->peer[other].was_dialled && peers_share_host(peers, other, rank)) return true;
  return false;
}

void peers_on_dial_failed(struct peers *peers, int rank) {
  struct control_peer *peer = &peers->peer[rank];
  peer->reconnect_ns = deadline_after(PEERS_RECONNECT_PAUSE_NS);
  peer->dial_answer = DIAL_NO;
  if (peer->state != PEER_CONNECTING) return;
  enum connector_outcome outcome = peer->failure.outcome;
  bool refused = outcome == CONNECTOR_ABSENT || outcome == CONNECTOR_OTHER_PROGRAM ||
                 outcome == CONNECTOR_WRONG_KEY;
  if (refused && believes_refusal(peers, rank)) {
    peers_set_state(peers, rank, peer->has_lost_connection ? PEER_DEAD : PEER_ABSENT);
    return;
  }
  if (refused) {
    struct endpoint elsewhere = peers_address(peers, rank).endpoint;
    endpoint_keep(&elsewhere, false);
    if (elsewhere.count == 0)
      peer->failure = (struct connector_failure){CONNECTOR_UNREACHABLE, EHOSTUNREACH};
    else if (peer->doubt == DOUBT_NONE)
      peer->doubt = DOUBT_REFUSED;
  }
  peers_set_state(peers, rank, PEER_IDLE);
  if (outcome != CONNECTOR_NO_RESOURCES) set_out_of_reach(peers, rank, true);
}

void peers_check_attempt(struct peers *peers, int rank) {
  struct control_peer *peer = &peers->peer[rank];
  bool accepts = peer->connector && connector_is_answered(peer->connector);
  bool is_overdue = peer->connector && clock_now_ns() - peer->dialled_ns >= answer_within_ns;
  if (accepts || is_overdue) peer->dial_answer = accepts ? DIAL_YES : DIAL_NO;
  bool is_answered = accepts || peer->state == PEER_CONNECTED;
  bool fell_silent = peer->is_answered && !is_answered;
  peer->is_answered = is_answered;
  if (accepts || is_overdue || fell_silent) set_out_of_reach(peers, rank, !is_answered);
  if (fell_silent) peers->handlers.on_silence(peers->handlers.context, rank);
}

struct control_address peers_address(const struct peers *peers, int rank) {
  struct control_address address;
  control_address_parse(&address, peers->addresses + (size_t)rank * CONTROL_ADDRESS_BYTES);
  if (peers->server_rank < peers->ranks && peers_share_host(peers, rank, peers->server_rank))
    endpoint_add_forward(&address.endpoint, &peers->server_dialled, &peers->server_address);
  return address;
}

enum peer_state peers_state(const struct peers *peers, int rank) { return peers->peer[rank].state; }

bool peers_is_gone(const struct peers *peers, int rank) {
  return peers->peer[rank].state >= PEER_ABSENT;
}

uint64_t peers_host(const struct peers *peers, int rank) { return peers->peer[rank].host; }

void peers_doubt_resets(struct peers *peers) { peers->doubts_resets = true; }

unsigned peers_departures(const struct peers *peers) { return peers->departures; }

unsigned peers_departure_order(const struct peers *peers, int rank) {
  return peers->peer[rank].departure_order;
}

struct range_set *peers_closed_groups(struct peers *peers, int rank) {
  return &peers->peer[rank].closed_groups;
}

uint8_t peers_epoch(const struct peers *peers, int rank) {
  return (uint8_t)(1 + peers->peer[rank].hang_ups % UINT8_MAX);
}

bool peers_is_answered(const struct peers *peers, int rank) {
  return peers->peer[rank].is_answered;
}

bool peers_is_out_of_reach(const struct peers *peers, int rank) {
  return peers->peer[rank].is_out_of_reach && !peers_is_gone(peers, rank);
}

enum dial_answer peers_answer_to_dials(const struct peers *peers, int rank) {
  return peers->peer[rank].dial_answer;
}

bool peers_has_failed_to_dial(const struct peers *peers, int rank) {
  return peers->peer[rank].has_failed_to_dial;
}

enum peer_doubt peers_doubt(const struct peers *peers, int rank) { return peers->peer[rank].doubt; }

void peers_end_doubt(struct peers *peers, int rank) { peers->peer[rank].doubt = DOUBT_NONE; }

struct connector_failure peers_connect_failure(const struct peers *peers, int rank) {
  const struct control_peer *peer = &peers->peer[rank];
  return peer->connector ? connector_progress(peer->connector) : peer->failure;
}
