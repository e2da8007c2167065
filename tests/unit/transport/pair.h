/* Two networks joined by rails in memory, on a clock that the test moves. Include after cmocka.h.
 */
#ifndef TESTS_UNIT_TRANSPORT_PAIR_H
#define TESTS_UNIT_TRANSPORT_PAIR_H

#include <stdlib.h>

#include "tests/support/networks.h"
#include "tests/unit/transport/traffic.h"
#include "transport/os/clock.h"

enum { PAIR_RAILS = 2, PAIR_QUEUE = 512, PAIR_DATAGRAM_BYTES = 8972, PAIR_TICK_NS = 20000 };

/* The same in both directions. */
struct rail {
  unsigned loss_percent, repeat_percent, damage_percent, swap_percent;
  size_t largest_bytes; /* 0 for no limit */
  unsigned extra_flows;
  unsigned marked_flows; /* a bit for each that gets an ECN mark on everything */
  uint64_t carried_bytes;
};

struct datagram {
  size_t size;
  bool marked;
  uint8_t bytes[PAIR_DATAGRAM_BYTES];
};

struct pair_port {
  struct port port;
  struct rail *rail;
  struct pair_port *other;
  uint32_t random;
  unsigned head, tail;
  struct datagram outgoing[PORT_MAX_BATCH], incoming, queue[PAIR_QUEUE];
};

struct pair {
  uint64_t now_ns;
  struct rail rails[PAIR_RAILS];
  struct pair_port *ports[2][PAIR_RAILS];
  struct network *networks[2];
  struct link_group *groups[2]; /* each has its rank as its id */
  size_t window_bytes;
  struct net_address net_addresses[2];
  struct traffic traffic[2][CHANNEL_COUNT];
};

static inline uint32_t pair_draw(struct pair_port *port, uint32_t bound) {
  port->random = port->random * 1664525U + 1013904223U;
  return (port->random >> 8) % bound;
}

static inline struct datagram *pair_inject(struct pair_port *to, const void *bytes, size_t size) {
  assert_true(to->tail - to->head < PAIR_QUEUE);
  struct datagram *datagram = &to->queue[to->tail++ % PAIR_QUEUE];
  memcpy(datagram->bytes, bytes, datagram->size = size);
  datagram->marked = false;
  return datagram;
}

static inline bool pair_reserve(struct port *port, size_t bytes, unsigned count,
                                struct port_room *room) {
  assert_true(bytes <= PAIR_DATAGRAM_BYTES && count <= PORT_MAX_BATCH);
  struct pair_port *own = (struct pair_port *)port;
  *room = (struct port_room){own->outgoing[0].bytes, sizeof(struct datagram), count};
  return true;
}

static inline void pair_send(struct port *port, const struct port_batch *batch) {
  struct pair_port *own = (struct pair_port *)port;
  struct rail *rail = own->rail;
  bool reversed = pair_draw(own, 100) < rail->swap_percent;
  for (unsigned step = 0; step < batch->count; step++) {
    unsigned i = reversed ? batch->count - 1 - step : step;
    size_t size = i + 1 < batch->count ? batch->datagram_bytes : batch->last_bytes;
    if (pair_draw(own, 100) < rail->loss_percent) continue;
    if (rail->largest_bytes && size > rail->largest_bytes) continue;
    rail->carried_bytes += size;
    struct datagram *sent = pair_inject(own->other, own->outgoing[i].bytes, size);
    sent->marked = rail->marked_flows >> batch->flow & 1;
    if (pair_draw(own, 100) < rail->repeat_percent)
      sent = pair_inject(own->other, sent->bytes, size);
    if (pair_draw(own, 100) < rail->damage_percent)
      sent->bytes[pair_draw(own, step % 2 ? size : PACKET_HEADER_BYTES)] ^= 1 << pair_draw(own, 8);
  }
}

static inline bool pair_receive(struct port *port, struct port_arrival *arrival) {
  struct pair_port *own = (struct pair_port *)port;
  if (own->head == own->tail) return false;
  const struct datagram *next = &own->queue[own->head++ % PAIR_QUEUE];
  memcpy(own->incoming.bytes, next->bytes, own->incoming.size = next->size);
  *arrival = (struct port_arrival){.bytes = own->incoming.bytes,
                                   .size = next->size,
                                   .datagram_bytes = next->size,
                                   .congested = next->marked};
  return true;
}

static inline int pair_prepare_sleep(struct port *port, struct pollfd fds[PORT_MAX_DESCRIPTORS]) {
  (void)fds;
  return ((struct pair_port *)port)->head == ((struct pair_port *)port)->tail ? 0 : -1;
}

static inline enum port_reach pair_reach(const struct port *port, const struct port_address *to) {
  return to->bytes[0] == port->address.bytes[0] ? REACH_DIRECT : REACH_NONE;
}

static inline struct port_text pair_format(const struct port_address *address) {
  return (struct port_text){{(char)address->bytes[0]}};
}

static inline void pair_close_port(struct port *port) { free(port); }

static inline uint64_t pair_now_ns(void *pair) { return ((struct pair *)pair)->now_ns; }

static inline void pair_build(struct pair *pair, int rank, unsigned rails,
                              struct protocol_limits limits) {
  static const struct port_ops ops = {.reserve = pair_reserve,
                                      .send = pair_send,
                                      .receive = pair_receive,
                                      .prepare_sleep = pair_prepare_sleep,
                                      .reach = pair_reach,
                                      .format = pair_format,
                                      .close = pair_close_port};
  struct network_parts parts = {.port_count = rails,
                                .salt = {0x10 + rank},
                                .now_ns = pair_now_ns,
                                .clock_context = pair,
                                .limits = limits};
  for (unsigned rail = 0; rail < rails; rail++) {
    struct pair_port *port = pair->ports[rank][rail] = calloc(1, sizeof *port);
    port->port = (struct port){.ops = &ops,
                               .address = {{'a' + rail}},
                               .device = {(char)('a' + rail)},
                               .datagram_bytes = PAIR_DATAGRAM_BYTES,
                               .receive_credits = 1024,
                               .flows = 1 + pair->rails[rail].extra_flows};
    port->rail = &pair->rails[rail];
    port->random = 2 * rail + rank;
    parts.ports[rail] = &port->port;
  }
  struct network_options options = {.rank = rank, .ranks = 2, .window_bytes = pair->window_bytes};
  struct error_text reason;
  pair->networks[rank] = network_build(&options, &parts, &pair->net_addresses[rank], &reason);
  pair->groups[rank] = net_open_group(pair->networks[rank], rank, TRAFFIC_CAPACITY);
}

static inline void pair_open(struct pair *pair, unsigned rails, struct protocol_limits limits) {
  pair->now_ns = NS_PER_S;
  for (int rank = 0; rank < 2; rank++) pair_build(pair, rank, rails, limits);
  struct error_text reason;
  for (int rank = 0; rank < 2; rank++) {
    for (unsigned rail = 0; rail < rails; rail++)
      pair->ports[rank][rail]->other = pair->ports[!rank][rail];
    assert_true(
        network_join(pair->networks[rank], &(struct secret){{7}}, pair->net_addresses, &reason));
    for (enum link_channel channel = 0; channel < CHANNEL_COUNT; channel++)
      pair->traffic[rank][channel].link = net_open_link(pair->groups[rank], !rank, !rank, channel);
  }
}

static inline void pair_close(struct pair *pair) {
  for (int rank = 0; rank < 2; rank++) net_close(pair->networks[rank]);
}

static inline struct connection *pair_connection(const struct pair *pair, int rank) {
  return &pair->networks[rank]->peers[!rank]->connection;
}

static inline void pair_plan(struct pair *pair, int from, enum link_channel channel,
                             uint64_t messages) {
  pair->traffic[from][channel].to_send += messages;
  pair->traffic[!from][channel].to_receive += messages;
}

/* Returns whether that rank has finished. */
static inline bool pair_step(struct pair *pair, int rank) {
  net_poll(pair->networks[rank]);
  bool done = true;
  for (int channel = 0; channel < CHANNEL_COUNT; channel++) {
    traffic_step(&pair->traffic[rank][channel]);
    done &= traffic_is_done(&pair->traffic[rank][channel]);
  }
  pair->groups[rank]->ops->flush(pair->groups[rank]);
  pair->now_ns += PAIR_TICK_NS;
  return done && net_is_settled(pair->networks[rank]);
}

static inline void pair_wait(struct pair *pair, uint64_t duration_ns) {
  for (uint64_t end_ns = pair->now_ns + duration_ns; pair->now_ns < end_ns;)
    for (int rank = 0; rank < 2; rank++) pair_step(pair, rank);
}

static inline void pair_finish(struct pair *pair) {
  uint64_t deadline_ns = pair->now_ns + 20 * NS_PER_S;
  for (bool done = false; !done;) {
    assert_true(pair->now_ns < deadline_ns);
    done = pair_step(pair, 0);
    done &= pair_step(pair, 1);
  }
}

#endif
