/* Moving packets: from ports to connections, and from connections that have work to ports. */
#include "transport/net/network_private.h"
#include "transport/os/clock.h"
#include "transport/reliable/bytes.h"

enum {
  READS_PER_PORT = 64, /* in one poll */
  /* The answer that a timer waits for may already be in a port, so while the ports have more to
   * read, timers are postponed for up to this many polls. */
  POLLS_BEFORE_TIMERS = 32,
};

/* Polling a port costs a system call, so a port that has been idle is polled less often. */
#define ACTIVE_NS (20 * NS_PER_MS)
#define IDLE_POLL_INTERVAL_NS (50 * NS_PER_US)

/* Gives each queued peer a turn. With `delay_acks`, a peer that has no data to send waits for the
 * next flush, because by then the caller may have committed data that can carry the
 * acknowledgement. */
static void serve_queue(struct network *network, bool delay_acks) {
  struct net_peer *next = network->queue_head;
  network->queue_head = NULL;
  bool can_move = false;
  for (struct net_peer *peer = next; peer; peer = next) {
    next = peer->next_queued;
    peer->queued = false;
    const struct connection *connection = &peer->connection;
    bool delayed =
        delay_acks && !connection_has_backlog(connection) && connection_ack_is_urgent(connection);
    enum transmit_result result = delayed ? TRANSMIT_SENT : peer_transmit(peer);
    if (result != TRANSMIT_IDLE) peer_enqueue(peer);
    can_move |= result == TRANSMIT_SENT;
    /* A deadline that has moved later is corrected only once its timer is the earliest. */
    uint64_t deadline_ns = connection_next_deadline(connection);
    if (deadline_ns < peer->timer.deadline_ns)
      timer_heap_set(&network->timers, &peer->timer, deadline_ns);
  }
  network->queue_can_move = can_move;
}

void network_send_queued(struct network *network) { serve_queue(network, false); }

static void note_delayed_ack(struct net_peer *peer) {
  if (peer->delayed || peer->connection.ack_due_ns == NEVER_NS) return;
  peer->delayed = true;
  peer->next_delayed = peer->network->first_delayed;
  peer->network->first_delayed = peer;
}

/* A peer's first packet creates its connection, which is kept only if the packet is authentic. */
static enum receive_result deliver(struct network *network,
                                   const struct received_datagram *datagram, uint64_t now_ns) {
  const struct local_endpoint *endpoint = &network->endpoint;
  struct packet packet;
  if (!packet_decode(&packet, datagram->bytes, datagram->size) || packet.rank >= endpoint->ranks ||
      packet.rank == endpoint->identity.rank)
    return RECEIVE_REJECTED;
  struct net_peer *known = network->peers[packet.rank];
  struct net_peer *peer = known ? known : peer_create(network, (int)packet.rank);
  if (!peer) return RECEIVE_REJECTED;
  enum receive_result result = connection_receive(&peer->connection, &packet, datagram, now_ns);
  if (result == RECEIVE_REJECTED) {
    if (!known) peer_destroy(peer);
    return result;
  }
  if (!known) peer_register(peer);
  peer_enqueue(peer);
  note_delayed_ack(peer);
  return result;
}

struct read_result {
  bool taken;     /* a valid packet arrived */
  bool completed; /* a message was completed */
  bool more;      /* a port may have more to read */
};

static void take_arrival(struct network *network, unsigned port, const struct port_arrival *arrival,
                         struct read_result *outcome) {
  uint64_t now_ns = network_now_ns(network);
  struct received_datagram datagram = {.port = port,
                                       .arrival_ns = saturating_sub(now_ns, arrival->waited_ns),
                                       .congested = arrival->congested,
                                       .source = arrival->source};
  size_t done = 0;
  do {
    datagram.bytes = arrival->bytes + done;
    datagram.size = min_u64(arrival->datagram_bytes, arrival->size - done);
    done += datagram.size;
    enum receive_result result = deliver(network, &datagram, now_ns);
    if (result == RECEIVE_REJECTED) {
      network->rejected++;
      continue;
    }
    network->packets_received++;
    network->bytes_received += datagram.size;
    network->schedules[port].active_until_ns = now_ns + ACTIVE_NS;
    outcome->taken = true;
    outcome->completed |= result == RECEIVE_COMPLETED_MESSAGE;
  } while (done < arrival->size && datagram.size);
}

/* Stops at the first complete message, because the caller is waiting for it and it is in cache. */
static void read_port(struct network *network, unsigned index, struct read_result *outcome) {
  struct port *port = network->endpoint.ports[index];
  struct port_arrival arrival;
  for (int i = 0; i < READS_PER_PORT && !outcome->completed; i++) {
    if (!port->ops->receive(port, &arrival)) return;
    take_arrival(network, index, &arrival, outcome);
  }
  outcome->more = true;
}

static struct read_result read_ports(struct network *network, uint64_t now_ns) {
  struct read_result outcome = {0};
  unsigned count = network->endpoint.port_count, awake = 0;
  for (unsigned i = 0; i < count; i++) awake += !network->endpoint.ports[i]->is_dormant;
  for (unsigned i = 0; i < count && !outcome.completed; i++) {
    unsigned index = network->first_port;
    network->first_port = index + 1 < count ? index + 1 : 0;
    struct port_schedule *schedule = &network->schedules[index];
    if (network->endpoint.ports[index]->is_dormant) continue;
    if (awake > 1 && now_ns >= schedule->active_until_ns && now_ns < schedule->next_poll_ns)
      continue;
    schedule->next_poll_ns = now_ns + IDLE_POLL_INTERVAL_NS;
    read_port(network, index, &outcome);
  }
  return outcome;
}

/* Returns the peer whose deadline is the earliest, or NULL if that is not before `bound_ns`. */
static struct net_peer *earliest_peer(struct network *network, uint64_t bound_ns) {
  while (timer_heap_deadline(&network->timers) < bound_ns) {
    struct net_peer *peer = (struct net_peer *)network->timers.slots[0].timer;
    uint64_t deadline_ns = connection_next_deadline(&peer->connection);
    if (deadline_ns <= peer->timer.deadline_ns) return peer;
    timer_heap_set(&network->timers, &peer->timer, deadline_ns);
  }
  return NULL;
}

/* Signals count as timers, because they too may be about a silence that has just ended. A peer's
 * timer is set again when its turn in the transmit queue comes. */
static void run_timers(struct network *network) {
  uint64_t now_ns = network_now_ns(network);
  network->polls_past_deadline = 0;
  if (network_inbox_has_items(network->owner.inbox)) network_read_inbox(network);
  for (struct net_peer *peer; (peer = earliest_peer(network, now_ns + 1));) {
    timer_heap_set(&network->timers, &peer->timer, NEVER_NS);
    connection_on_deadline(&peer->connection, network_now_ns(network));
    peer_enqueue(peer);
  }
}

bool network_poll(struct transport *transport) {
  struct network *network = network_of(transport);
  if (!network->peers) return false;
  uint64_t sent_before = network->endpoint.packets_sent;
  serve_queue(network, false);
  uint64_t now_ns = network_now_ns(network);
  struct read_result outcome = read_ports(network, now_ns);
  bool is_due = now_ns >= timer_heap_deadline(&network->timers) ||
                network_inbox_has_items(network->owner.inbox);
  if (is_due && (!outcome.more || ++network->polls_past_deadline >= POLLS_BEFORE_TIMERS))
    run_timers(network);
  serve_queue(network, outcome.completed);
  return outcome.taken || network->endpoint.packets_sent != sent_before;
}

bool network_is_settled(const struct transport *transport) {
  const struct network *network = network_of(transport);
  if (network->endpoint.buffers.sending_bytes) return false;
  for (const struct net_peer *peer = network->first_delayed; peer; peer = peer->next_delayed)
    if (peer->connection.ack_due_ns != NEVER_NS) return false;
  return true;
}

/* A peer stays in the list until a later call finds that its acknowledgement has left. */
void network_send_delayed(struct transport *transport) {
  struct network *network = network_of(transport);
  struct net_peer *next = network->first_delayed;
  network->first_delayed = NULL;
  for (struct net_peer *peer = next; peer; peer = next) {
    next = peer->next_delayed;
    peer->delayed = false;
    note_delayed_ack(peer);
    if (!peer->delayed) continue;
    connection_expedite_ack(&peer->connection);
    peer_enqueue(peer);
  }
  serve_queue(network, false);
}

int network_prepare_sleep(struct transport *transport, struct pollfd fds[TRANSPORT_MAX_DESCRIPTORS],
                          uint64_t *deadline_ns) {
  struct network *network = network_of(transport);
  *deadline_ns = NEVER_NS;
  if (!network->peers) return 0;
  serve_queue(network, false);
  const struct net_peer *earliest = earliest_peer(network, NEVER_NS);
  if (earliest) *deadline_ns = earliest->timer.deadline_ns;
  if (network->queue_can_move || network_inbox_has_items(network->owner.inbox)) *deadline_ns = 0;

  int count = 0;
  for (unsigned i = 0; i < network->endpoint.port_count; i++) {
    struct port *port = network->endpoint.ports[i];
    int added = port->ops->prepare_sleep(port, fds + count);
    if (added < 0) *deadline_ns = 0;
    count += added < 0 ? 0 : added;
    network->schedules[i].next_poll_ns = 0;
  }
  return count;
}
