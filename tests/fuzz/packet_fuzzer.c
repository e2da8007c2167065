/* Two real networks exchange packets, and the input is a script for a man in the middle who has the
 * keys. So a changed packet reaches a connection in mid-transfer, with or without a valid tag.
 *
 * Without a valid tag it must be rejected, and a rejected packet must change nothing. With one, a
 * peer may say anything, and must still not make the library crash, assert or overrun a buffer. */
#include "tests/fuzz/fuzz.h"
#include "tests/support/networks.h"
#include "transport/os/clock.h"
#include "transport/reliable/bytes.h"

enum {
  /* The third rank never sends. With only two, the receiver would make no credit grants. */
  RANKS = 3,
  RAILS = 2,
  QUEUE_DATAGRAMS = 64,
  DATAGRAM_BYTES = 1472,
  MESSAGE_BYTES = 12000,
  MOST_COMMANDS = 64,
};

enum verb { COMMIT, RELEASE, WAIT, CARRY, DROP, INVENT, DAMAGE, LIE, FRAMES, REOPEN, VERBS };

struct command {
  uint8_t verb, rank, amount[2];
};

struct datagram {
  unsigned rail;
  size_t size;
  uint8_t bytes[PACKET_MAX_BYTES + 1];
};

static struct end {
  struct network *network;
  struct link_group *group;
  uint32_t group_id;
  struct link *links[CHANNEL_COUNT];
  struct end_port {
    struct port port;
    struct end *other;
    unsigned rail;
    struct port_arrival arrival; /* waiting, if it has bytes */
  } ports[RAILS];
  unsigned head, tail;
  struct datagram queue[QUEUE_DATAGRAMS]; /* on their way to this end */
} ends[2];

static uint64_t now_ns;
static uint8_t outgoing[PORT_MAX_BATCH][DATAGRAM_BYTES];

struct script {
  const uint8_t *next, *end;
};

/* Returns zeros once the script has run out. */
static void take(struct script *script, void *bytes, size_t size) {
  size_t taken = min_u64(size, script->end - script->next);
  memset(bytes, 0, size);
  memcpy(bytes, script->next, taken);
  script->next += taken;
}

static bool reserve(struct port *port, size_t bytes, unsigned count, struct port_room *room) {
  HOLDS(bytes <= port->datagram_bytes && count >= 1 && count <= PORT_MAX_BATCH);
  *room = (struct port_room){.bytes = outgoing[0], .stride = DATAGRAM_BYTES, .count = count};
  return true;
}

static void send_batch(struct port *port, const struct port_batch *batch) {
  struct end *to = ((struct end_port *)port)->other;
  for (unsigned i = 0; i < batch->count && to->tail - to->head < QUEUE_DATAGRAMS; i++) {
    struct datagram *datagram = &to->queue[to->tail++ % QUEUE_DATAGRAMS];
    datagram->rail = ((struct end_port *)port)->rail;
    datagram->size = i + 1 < batch->count ? batch->datagram_bytes : batch->last_bytes;
    HOLDS(datagram->size <= DATAGRAM_BYTES);
    memcpy(datagram->bytes, outgoing[i], datagram->size);
  }
}

static bool receive(struct port *port, struct port_arrival *arrival) {
  *arrival = ((struct end_port *)port)->arrival;
  ((struct end_port *)port)->arrival.bytes = NULL;
  return arrival->bytes;
}

static int prepare_sleep(struct port *port, struct pollfd fds[PORT_MAX_DESCRIPTORS]) {
  (void)port, (void)fds;
  return 0;
}

static enum port_reach reach(const struct port *port, const struct port_address *address) {
  return address->bytes[0] == port->address.bytes[0] ? REACH_DIRECT : REACH_NONE;
}

static void close_port(struct port *port) { (void)port; }

static uint64_t read_clock(void *context) { return *(uint64_t *)context; }

static void build(int rank, struct net_address *net_address) {
  static const struct port_ops ops = {.reserve = reserve,
                                      .send = send_batch,
                                      .receive = receive,
                                      .prepare_sleep = prepare_sleep,
                                      .reach = reach,
                                      .close = close_port};
  struct end *end = &ends[rank];
  struct network_parts parts = {.port_count = RAILS,
                                .salt = {rank},
                                .now_ns = read_clock,
                                .clock_context = &now_ns,
                                .limits = PROTOCOL_DEFAULTS};
  parts.limits.epoch_bits = 6;
  parts.limits.first_packet_number = parts.limits.first_message = UINT32_MAX - 20;
  for (unsigned rail = 0; rail < RAILS; rail++) {
    end->ports[rail] = (struct end_port){.port = {.ops = &ops,
                                                  .address = {{rail}},
                                                  .device = {(char)('a' + rail)},
                                                  .datagram_bytes = DATAGRAM_BYTES,
                                                  .receive_credits = 128,
                                                  .flows = 2},
                                         .other = &ends[!rank],
                                         .rail = rail};
    parts.ports[rail] = &end->ports[rail].port;
  }
  struct network_options options = {.rank = rank, .ranks = RANKS};
  struct error_text reason;
  end->network = network_build(&options, &parts, net_address, &reason);
  end->head = end->tail = 0;
  HOLDS(end->network);
}

/* Finishes all pending work, so that only the next datagram can cause a change at the next poll. */
static void run_until_still(struct end *end) {
  struct pollfd fds[TRANSPORT_MAX_DESCRIPTORS];
  uint64_t deadline_ns = 0;
  for (int polls = 0; deadline_ns <= now_ns; polls++) {
    HOLDS(polls < 1000);
    net_poll(end->network);
    net_prepare_sleep(end->network, fds, &deadline_ns);
  }
}

static void open_group(struct end *end, uint32_t id) {
  struct transport *transport = network_transport(end->network);
  struct link_group_options group = {.id = end->group_id = id,
                                     .capacity = {{MESSAGE_BYTES, 4}, {MESSAGE_BYTES, 1}}};
  end->group = transport->ops->open_group(transport, &group, &(struct error_text){""});
  HOLDS(end->group);
  for (enum link_channel channel = 0; channel < CHANNEL_COUNT; channel++)
    end->links[channel] = net_open_link(end->group, end == ends, id, channel);
}

static void open_ends(void) {
  now_ns = NS_PER_S;
  struct net_address net_addresses[RANKS];
  for (int rank = 0; rank < 2; rank++) build(rank, &net_addresses[rank]);
  net_addresses[2] = net_addresses[1];
  struct error_text reason;
  for (int rank = 0; rank < 2; rank++) {
    HOLDS(network_join(ends[rank].network, &(struct secret){{7}}, net_addresses, &reason));
    open_group(&ends[rank], 0);
    run_until_still(&ends[rank]);
  }
}

static struct connection *connection_of(const struct end *end) {
  return &end->network->peers[end == ends]->connection;
}

/* The state that a rejected datagram must not change. */
struct state {
  struct connection connection;
  struct path paths[MAX_PATHS];
  struct grant_pool grant_pools[PORT_KINDS];
  const struct net_peer *first_peer;
  uint8_t oldest[CHANNEL_COUNT][MESSAGE_BYTES];
};

static void read_state(const struct end *end, struct state *state) {
  const struct connection *connection = connection_of(end);
  memset(state, 0, sizeof *state);
  memcpy(&state->connection, connection, sizeof *connection);
  state->connection.streams.receiving.latest = NULL; /* It only remembers the latest lookup. */
  memcpy(state->paths, connection->paths, connection->path_count * sizeof *state->paths);
  memcpy(state->grant_pools, end->network->endpoint.grant_pools, sizeof state->grant_pools);
  state->first_peer = end->network->first_peer;
  struct link_message message;
  for (int channel = 0; channel < CHANNEL_COUNT; channel++) {
    if (!link_peek(end->links[channel], &message)) continue;
    HOLDS(message.bytes <= MESSAGE_BYTES);
    memcpy(state->oldest[channel], message.payload, message.bytes);
  }
}

/* Returns whether the datagram was rejected. It is copied first, so that a sanitizer sees any read
 * past its end. */
static bool deliver(struct end *end, const struct datagram *datagram) {
  uint8_t *bytes = malloc(max_u64(datagram->size, 1));
  HOLDS(bytes);
  memcpy(bytes, datagram->bytes, datagram->size);
  uint64_t rejected = network_read_counters(end->network).rejected;
  struct port_arrival *arrival = &end->ports[datagram->rail].arrival;
  *arrival = (struct port_arrival){
      .bytes = bytes, .size = datagram->size, .datagram_bytes = datagram->size};
  run_until_still(end);
  HOLDS(!arrival->bytes);
  free(bytes);
  return network_read_counters(end->network).rejected > rejected;
}

static bool deliver_watched(struct end *end, const struct datagram *datagram) {
  static struct state before, after;
  read_state(end, &before);
  bool rejected = deliver(end, datagram);
  read_state(end, &after);
  HOLDS(!rejected || memcmp(&before, &after, sizeof after) == 0);
  return rejected;
}

/* Changes the header, the length and the start of the body. Returns whether anything changed. */
static bool alter(struct datagram *datagram, struct script *script, size_t new_size) {
  uint8_t mask[PACKET_HEADER_BYTES + 16];
  take(script, mask, sizeof mask);
  bool changed = new_size && new_size != datagram->size;
  if (new_size > datagram->size)
    memset(datagram->bytes + datagram->size, 0, new_size - datagram->size);
  if (new_size) datagram->size = new_size;
  for (size_t i = 0; i < min_u64(sizeof mask, datagram->size); i++) {
    datagram->bytes[i] ^= mask[i];
    changed |= mask[i] != 0;
  }
  return changed;
}

/* Returns the full packet number that the receiver will infer for the datagram. */
static uint64_t packet_number_for(const struct end *to, const struct datagram *datagram) {
  struct packet packet = {0};
  packet_decode(&packet, datagram->bytes, datagram->size);
  return received_set_expand(&connection_of(to)->received, packet.packet_number);
}

static void lie(struct end *to, struct datagram *datagram, struct script *script, size_t new_size) {
  struct keyring keyring = connection_of(to)->opening;
  memset(keyring.keys, 0, sizeof keyring.keys);
  uint8_t *body = datagram->bytes + PACKET_HEADER_BYTES;
  /* This fails only if earlier forged packets have moved the receiver's packet numbers far away. */
  if (keyring_open(&keyring, packet_number_for(to, datagram), datagram->bytes, datagram->size,
                   body)) {
    alter(datagram, script, new_size ? max_u64(new_size, PACKET_OVERHEAD_BYTES) : 0);
    HOLDS(keyring_seal(&keyring, packet_number_for(to, datagram), datagram->bytes, body,
                       datagram->size - PACKET_OVERHEAD_BYTES));
    deliver_watched(to, datagram);
    HOLDS(deliver_watched(to, datagram));
  }
  keyring_clear(&keyring);
}

/* Delivers an acknowledgement with a valid tag, whose frames come from the script. */
static void invent_frames(struct end *to, struct datagram *datagram, struct script *script,
                          unsigned count) {
  struct connection *sender = connection_of(to->ports[0].other);
  uint64_t packet_number = sender->next_packet_number++;
  struct packet packet = {.kind = PACKET_ACK,
                          .rank = to == ends,
                          .packet_number = packet_number,
                          .ack_end = sender->received.ack_end,
                          .delay_us = PACKET_UNTIMED,
                          .ack.frames = count};
  packet_encode(&packet, datagram->bytes);
  uint8_t *body = datagram->bytes + PACKET_HEADER_BYTES;
  take(script, body, count * FRAME_BYTES);
  datagram->size = PACKET_OVERHEAD_BYTES + count * FRAME_BYTES;
  datagram->rail = 0;
  HOLDS(keyring_seal(&sender->sealing, packet_number, datagram->bytes, body, count * FRAME_BYTES));
  deliver_watched(to, datagram);
}

static void carry(unsigned datagrams) {
  for (unsigned i = 0; i < datagrams; i++) {
    struct end *to = &ends[i % 2];
    if (to->head != to->tail) deliver(to, &to->queue[to->head++ % QUEUE_DATAGRAMS]);
  }
}

static void obey(struct command command, struct script *script) {
  static const uint8_t payload[MESSAGE_BYTES];
  static struct datagram datagram;
  struct end *end = &ends[command.rank & 1];
  struct link *link = end->links[command.rank >> 1 & 1];
  size_t amount = load_le(command.amount, 2), size = amount % sizeof datagram.bytes;
  bool has_next = end->head != end->tail;
  if (has_next) datagram = end->queue[end->head % QUEUE_DATAGRAMS];
  switch (command.verb % VERBS) {
  case COMMIT:
    size = amount % (MESSAGE_BYTES + 1);
    if (link_reserve(link, size)) link_commit(link, &(struct link_header){{size}}, payload, size);
    break;
  case RELEASE:
    if (link_peek(link, &(struct link_message){0})) link_release(link);
    break;
  case WAIT: now_ns += amount * amount; break;
  case CARRY: carry(amount % QUEUE_DATAGRAMS); break;
  case DROP: end->head += has_next; break;
  case INVENT:
    take(script, datagram.bytes, datagram.size = size);
    datagram.rail = 0;
    HOLDS(deliver_watched(end, &datagram));
    break;
  case DAMAGE:
    if (has_next && alter(&datagram, script, size)) HOLDS(deliver_watched(end, &datagram));
    break;
  case FRAMES: invent_frames(end, &datagram, script, amount % (PACKET_MAX_FRAMES + 2)); break;
  case REOPEN:
    for (int channel = 0; channel < CHANNEL_COUNT; channel++)
      link_detach_buffers(end->links[channel]);
    end->group->ops->close_group(end->group, amount & 1);
    open_group(end, end->group_id + 1);
    break;
  default:
    end->head += has_next;
    if (has_next) lie(end, &datagram, script, size);
  }
  for (int rank = 0; rank < 2; rank++) run_until_still(&ends[rank]);
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size) {
  struct script script = {input, input + size};
  open_ends();
  for (int i = 0; i < MOST_COMMANDS && script.next < script.end; i++) {
    struct command command;
    take(&script, &command, sizeof command);
    obey(command, &script);
  }
  for (int rank = 0; rank < 2; rank++) net_close(ends[rank].network);
  return 0;
}

/* Each seed is a transfer with one loss, which is tampered with at a different stage. */
void fuzz_make_seeds(void) {
  static const struct command story[] = {
      {CARRY, 0, {8}},  {CARRY, 0, {24}},  {COMMIT, 0, {0, 40}}, {DROP, 1, {0}},
      {CARRY, 0, {4}},  {COMMIT, 3, {99}}, {CARRY, 0, {20}},     {WAIT, 0, {0, 20}},
      {CARRY, 0, {40}}, {RELEASE, 1, {0}}, {COMMIT, 0, {0, 30}}, {CARRY, 0, {40}}};
  enum { STAGES = sizeof story / sizeof *story, TAMPERING = 1 + (PACKET_HEADER_BYTES + 16) / 4 };
  enum { CLOSING = 2 + FRAME_BYTES / sizeof *story };
  for (int stage = 0; stage < STAGES; stage++) {
    for (int verb = INVENT; verb <= LIE; verb++) {
      for (int rank = 0; rank < 2; rank++) {
        struct command script[STAGES + TAMPERING] = {{0}};
        memcpy(script, story, stage * sizeof *story);
        script[stage] = (struct command){verb, rank, {verb == LIE ? 0 : PACKET_OVERHEAD_BYTES}};
        memcpy(script + stage + TAMPERING, story + stage, (STAGES - stage) * sizeof *story);
        fuzz_save_seed(script, sizeof script);
      }
    }
    for (int type = FRAME_CREDIT; type <= FRAME_RESET; type++) {
      for (int rank = 0; rank < 2; rank++) {
        struct command script[STAGES + CLOSING] = {{0}};
        memcpy(script, story, stage * sizeof *story);
        script[stage] = (struct command){FRAMES, rank, {1}};
        frame_encode((struct frame){.type = type, .limit = 100}, (uint8_t *)&script[stage + 1]);
        script[stage + CLOSING - 1] = (struct command){REOPEN, !rank, {type}};
        memcpy(script + stage + CLOSING, story + stage, (STAGES - stage) * sizeof *story);
        fuzz_save_seed(script, sizeof script);
      }
    }
  }
}
