#include "transport/reliable/validation.h"

#include <stdlib.h>

#include "transport/reliable/connection_parts.h"

/* A challenge's `probe.path` has the rail's index, and above that the candidate's. */
enum { CANDIDATE_SHIFT = 8 };

enum {
  ADDRESS_RESPONSE_BYTES = PACKET_OVERHEAD_BYTES + PORT_ADDRESS_BYTES,
  /* This pays for a response with an address, and for a challenge in return. */
  PADDED_CHALLENGE_BYTES = ADDRESS_RESPONSE_BYTES + PACKET_OVERHEAD_BYTES,
  MAX_UNANSWERED_KEEPALIVES = 6,
};

/* Challenges within this time form one round, in which only one new address can be chosen. */
#define ROUND_NS (100 * NS_PER_MS)
/* Linux forgets an idle UDP mapping after 30 s, so this allows for one loss. */
#define KEEPALIVE_NS (10 * NS_PER_S)

/* Returns the candidate's index, or -1 if memory is short. */
static int remember(struct connection *connection, struct path *rail,
                    const struct port_address *address) {
  struct rail_addresses *known = rail->addresses;
  if (!known) {
    known = rail->addresses = calloc(1, sizeof *known);
    if (!known) return -1;
    known->candidates[known->count++] =
        (struct candidate){.address = connection->peer_address.ports[rail->route.remote].address,
                           .is_vouched_for = true};
    rail->any_source = false;
  }
  for (unsigned i = 0; i < known->count; i++)
    if (port_address_equal(&known->candidates[i].address, address)) return (int)i;
  if (known->count < RAIL_ADDRESSES) {
    known->replaced = known->count++;
  } else {
    do known->replaced = known->replaced % (RAIL_ADDRESSES - 1) + 1;
    while (known->replaced == known->current || known->replaced == known->incumbent);
  }
  known->candidates[known->replaced] = (struct candidate){
      .address = *address, .first_packet_number = connection->next_packet_number};
  return (int)known->replaced;
}

/* A stream's preface and packets show who is at its other end, so its address needs no
 * challenge. */
bool validation_add_candidate(struct connection *connection, unsigned remote,
                              const struct port_address *address) {
  bool any_is_new = false;
  for (unsigned i = 0; i < connection->path_count; i++) {
    struct path *rail = &connection->paths[i];
    const struct port *port = route_port(connection, rail->route);
    if (rail->route.flow || rail->route.remote != remote || port->kind == PORT_VERBS ||
        port->ops->reach(port, address) == REACH_NONE)
      continue;
    int index = remember(connection, rail, address);
    if (index < 0 || rail->addresses->candidates[index].is_vouched_for) continue;
    rail->addresses->candidates[index].is_vouched_for = any_is_new = true;
    if (rail->reliable) rail->addresses->current = (unsigned)index;
  }
  return any_is_new;
}

void validation_try_next(struct path *rail) {
  struct rail_addresses *known = rail->addresses;
  if (known) known->current = (known->current + 1) % known->count;
}

static unsigned current_candidate(const struct path *rail) {
  return rail->addresses ? rail->addresses->current : 0;
}

static void challenge(struct connection *connection, const struct path *rail, unsigned candidate,
                      size_t size) {
  static const uint8_t padding[PADDED_CHALLENGE_BYTES - PACKET_OVERHEAD_BYTES];
  struct packet packet = {.kind = PACKET_PROBE,
                          .stream = PROBE_CHALLENGE | (candidate ? PROBE_TRANSLATED : 0),
                          .probe.path =
                              (unsigned)(rail - connection->paths) | candidate << CANDIDATE_SHIFT};
  transmit_bare(connection, rail->route, &packet,
                rail->addresses ? &rail->addresses->candidates[candidate].address
                                : route_destination(connection, rail->route),
                padding, size - PACKET_OVERHEAD_BYTES);
}

static void start_round(struct rail_addresses *known, uint64_t now_ns) {
  if (known->round_ns && now_ns < known->round_ns + ROUND_NS) return;
  known->round_ns = now_ns;
  known->incumbent = known->current;
  known->incumbent_answered = false;
}

void validation_punch(struct connection *connection, struct path *rail, uint64_t now_ns) {
  if (rail->reliable || !rail->addresses) {
    challenge(connection, rail, current_candidate(rail), PADDED_CHALLENGE_BYTES);
    return;
  }
  start_round(rail->addresses, now_ns);
  for (unsigned i = 0; i < rail->addresses->count; i++)
    if (rail->addresses->candidates[i].is_vouched_for)
      challenge(connection, rail, i, PADDED_CHALLENGE_BYTES);
}

/* The current address is challenged too. If it answers, it is kept, so that a copy of a packet that
 * is sent from elsewhere cannot draw the traffic away from a path that works. */
static void consider_source(struct connection *connection, struct path *rail,
                            const struct port_address *source, uint64_t now_ns) {
  if (!rail || rail->reliable || !source ||
      port_address_equal(source, route_destination(connection, rail->route)))
    return;
  int candidate = remember(connection, rail, source);
  if (candidate < 0) return;
  start_round(rail->addresses, now_ns);
  if (rail->heard_ns || rail->addresses->current)
    challenge(connection, rail, rail->addresses->current, PACKET_OVERHEAD_BYTES);
  challenge(connection, rail, (unsigned)candidate, PACKET_OVERHEAD_BYTES);
}

static void probe_soon(struct path *rail) {
  if (rail && (!rail->live || rail->unanswered)) rail->urgent = true;
}

static void on_challenge(struct connection *connection, const struct packet *packet,
                         const struct received_datagram *datagram, uint64_t now_ns) {
  struct route route = {.local = datagram->port, .remote = packet->port};
  struct path *rail = route_rail(connection, route);
  const struct port_address *source = datagram->source;
  bool is_padded = datagram->size >= PADDED_CHALLENGE_BYTES;
  struct packet response = {
      .kind = PACKET_REPLY,
      .stream = PROBE_CHALLENGE,
      .probe = {.path = packet->probe.path, .packet_number = packet->packet_number}};
  transmit_bare(connection, route, &response,
                source ? source : route_destination(connection, route),
                source ? source->bytes : connection->endpoint->scratch,
                source && is_padded ? PORT_ADDRESS_BYTES : 0);
  if (is_padded) consider_source(connection, rail, source, now_ns);
  probe_soon(rail);
  if (!rail || rail->reliable || !(packet->stream & PROBE_TRANSLATED)) return;
  rail->any_source = false;
  rail->keepalives_left = MAX_UNANSWERED_KEEPALIVES;
  connection->keepalive_ns = min_u64(connection->keepalive_ns, now_ns + KEEPALIVE_NS);
}

static void take_public_address(struct connection *connection, unsigned port) {
  struct local_endpoint *endpoint = connection->endpoint;
  struct port_address seen;
  memcpy(seen.bytes, endpoint->scratch, PORT_ADDRESS_BYTES);
  if (port_address_equal(&seen, &endpoint->ports[port]->address)) return;
  endpoint->public_addresses.known |= 1U << port;
  endpoint->public_addresses.of_port[port] = seen;
  endpoint->reflector = connection->peer;
}

static void accept_candidate(struct rail_addresses *known, unsigned candidate) {
  known->candidates[candidate].is_vouched_for = true;
  known->incumbent_answered |= candidate == known->incumbent;
  if (candidate == known->incumbent ||
      (!known->incumbent_answered && known->current == known->incumbent))
    known->current = candidate;
}

static void on_response(struct connection *connection, const struct packet *packet,
                        const struct received_datagram *datagram) {
  unsigned index = packet->probe.path & low_bits(CANDIDATE_SHIFT);
  unsigned candidate = packet->probe.path >> CANDIDATE_SHIFT;
  if (index >= connection->path_count) return;
  struct path *rail = &connection->paths[index];
  if (rail->route.local != datagram->port || rail->route.remote != packet->port) return;
  if (datagram->size == ADDRESS_RESPONSE_BYTES) take_public_address(connection, datagram->port);
  if (rail->keepalives_left) rail->keepalives_left = MAX_UNANSWERED_KEEPALIVES;
  probe_soon(rail);

  struct rail_addresses *known = rail->addresses;
  if (!known || rail->reliable || candidate >= known->count || !datagram->source) return;
  uint64_t packet_number = expand_below(connection->next_packet_number - 1,
                                        packet->probe.packet_number, PACKET_REPLY_NUMBER_BITS);
  if (packet_number >= known->candidates[candidate].first_packet_number &&
      port_address_equal(datagram->source, &known->candidates[candidate].address))
    accept_candidate(known, candidate);
}

bool validation_on_packet(struct connection *connection, const struct packet *packet,
                          const struct received_datagram *datagram, uint64_t now_ns) {
  bool is_challenge = packet->stream & PROBE_CHALLENGE;
  struct route route = {.local = datagram->port, .remote = packet->port};
  if (is_challenge && packet->kind == PACKET_REPLY)
    on_response(connection, packet, datagram);
  else if (is_challenge)
    on_challenge(connection, packet, datagram, now_ns);
  else if (packet->kind == PACKET_PROBE && packet->stream & PROBE_FROM_PORT)
    consider_source(connection, route_rail(connection, route), datagram->source, now_ns);
  return is_challenge;
}

void validation_keep_alive(struct connection *connection, uint64_t now_ns) {
  connection->keepalive_ns = NEVER_NS;
  for (unsigned i = 0; i < connection->path_count; i++) {
    struct path *rail = &connection->paths[i];
    if (!rail->keepalives_left) continue;
    rail->keepalives_left--;
    challenge(connection, rail, current_candidate(rail), PADDED_CHALLENGE_BYTES);
    connection->keepalive_ns = now_ns + KEEPALIVE_NS;
  }
}
