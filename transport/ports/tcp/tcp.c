#include "transport/ports/tcp/tcp.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#include "transport/os/clock.h"
#include "transport/os/fork_guard.h"
#include "transport/os/tcp_dial.h"
#include "transport/ports/ip_address.h"
#include "transport/ports/tcp/tcp_stream.h"

enum { MAX_EVENTS = 16 };

/* An address that refuses connections is dialled no more often than this. */
#define DIAL_INTERVAL_NS (100 * NS_PER_MS)
/* A restart spares a stream that is younger than this, or has brought bytes since. */
#define RESTART_GRACE_NS NS_PER_S

/* The streams to one port of a peer. There are two if both ends dialled. */
struct tcp_peer {
  struct tcp_stream *accepted, *dialled;
  uint64_t next_dial_ns;
};

struct tcp_buffers {
  struct tcp_reader reader;
  uint8_t outgoing[TCP_BATCH_BYTES];
};

struct tcp_port {
  struct port port;
  struct interface interface;
  struct tcp_options options;
  uint32_t serial;
  unsigned stream_count;

  /* These are made on first use. */
  int poller;
  struct tcp_peer **peers; /* by rank: NULL, or one for each of its ports */
  struct tcp_buffers *buffers;

  size_t stride; /* of the room that was reserved last */
  struct epoll_event events[MAX_EVENTS];
  int event_count, next_event;
  struct tcp_stream *reading; /* the stream whose bytes are in the reader */
  struct port_address source; /* of the arrival given last */
};

static struct tcp_port *tcp_of(struct port *port) { return (struct tcp_port *)port; }

static bool note_error(struct tcp_port *tcp, int code) {
  if (code) tcp->port.send_error = code;
  return !code;
}

static bool allocate(struct tcp_port *tcp) {
  if (!tcp->buffers) tcp->buffers = malloc(sizeof *tcp->buffers);
  if (!tcp->peers) tcp->peers = calloc(tcp->options.ranks, sizeof(struct tcp_peer *));
  return note_error(tcp, tcp->buffers && tcp->peers ? 0 : ENOMEM);
}

static struct tcp_peer *find_peer(const struct tcp_port *tcp, uint32_t address_id) {
  struct tcp_peer *ports = tcp->peers ? tcp->peers[address_id / MAX_PORTS] : NULL;
  return ports ? &ports[address_id % MAX_PORTS] : NULL;
}

/* Returns NULL if memory is short. */
static struct tcp_peer *make_peer(struct tcp_port *tcp, uint32_t address_id) {
  if (!allocate(tcp)) return NULL;
  struct tcp_peer **ports = &tcp->peers[address_id / MAX_PORTS];
  if (!*ports) *ports = calloc(MAX_PORTS, sizeof **ports);
  return find_peer(tcp, address_id);
}

/* An accepted stream is known to lead to the peer, which a dialled one may not. */
static struct tcp_stream *sending_stream(const struct tcp_peer *peer) {
  return peer->accepted ? peer->accepted : peer->dialled;
}

/* Accepts NULL. */
static void close_stream(struct tcp_port *tcp, struct tcp_stream *stream) {
  if (!stream) return;
  for (int i = tcp->next_event; i < tcp->event_count; i++)
    if (tcp->events[i].data.ptr == stream) tcp->events[i].data.ptr = NULL;
  if (tcp->reading == stream) tcp->reading = NULL;
  *stream->owner = NULL;
  tcp_stream_free(stream);
  tcp->port.is_dormant = --tcp->stream_count == 0;
}

/* Takes the socket, even if it fails. */
static bool add_stream(struct tcp_port *tcp, struct tcp_stream **owner, int socket,
                       const struct port_address *address) {
  if (tcp->poller < 0) tcp->poller = fork_guard_own(epoll_create1(EPOLL_CLOEXEC));
  if (tcp->poller < 0)
    fork_guard_close(socket);
  else
    *owner = tcp_stream_create(socket, tcp->poller);
  if (!*owner) return note_error(tcp, errno);
  (*owner)->owner = owner;
  (*owner)->address = *address;
  tcp->stream_count++;
  tcp->port.is_dormant = false;
  return true;
}

static void dial(struct tcp_port *tcp, struct tcp_peer *peer, const struct port_batch *batch) {
  uint64_t now_ns = clock_now_ns();
  if (now_ns < peer->next_dial_ns) return;
  peer->next_dial_ns = now_ns + DIAL_INTERVAL_NS;
  struct tcp_preface preface = {.sender = tcp->options.rank,
                                .receiver = batch->address_id / MAX_PORTS,
                                .sender_port = tcp->options.index,
                                .receiver_port = batch->address_id % MAX_PORTS,
                                .stripe = tcp->options.stripe,
                                .listening_port = tcp->options.listening_port,
                                .serial = ++tcp->serial};
  uint8_t bytes[TCP_PREFACE_BYTES];
  fork_guard_hold();
  bool encoded =
      !fork_guard_is_exiting() && tcp_preface_encode(&preface, tcp->options.secret, bytes);
  fork_guard_release();
  if (!encoded) return;
  union address to = ip_address_unpack(batch->address);
  int socket = tcp_dial(tcp_stream_open_socket, &tcp->interface.address, tcp->options.ports, &to);
  if (socket < 0)
    note_error(tcp, errno);
  else if (add_stream(tcp, &peer->dialled, socket, batch->address))
    note_error(tcp, tcp_stream_write(peer->dialled, bytes, sizeof bytes));
}

void tcp_adopt(struct port *port, int socket, const struct tcp_preface *preface) {
  struct tcp_port *tcp = tcp_of(port);
  struct tcp_peer *peer = make_peer(tcp, preface->sender * MAX_PORTS + preface->sender_port);
  if (!peer) {
    fork_guard_close(socket);
    return;
  }
  close_stream(tcp, peer->accepted);
  if (peer->dialled && !peer->dialled->is_connected) close_stream(tcp, peer->dialled);
  union address from = address_of_peer(socket);
  address_set_port(&from, preface->listening_port);
  struct port_address address = ip_address_pack(&from);
  add_stream(tcp, &peer->accepted, socket, &address);
}

static bool tcp_reserve(struct port *port, size_t datagram_bytes, unsigned count,
                        struct port_room *room) {
  struct tcp_port *tcp = tcp_of(port);
  if (!allocate(tcp)) return false;
  tcp->stride = TCP_LENGTH_BYTES + datagram_bytes;
  if (count * tcp->stride > TCP_BATCH_BYTES) count = TCP_BATCH_BYTES / tcp->stride;
  *room = (struct port_room){
      .bytes = tcp->buffers->outgoing + TCP_LENGTH_BYTES, .stride = tcp->stride, .count = count};
  return true;
}

static void tcp_send(struct port *port, const struct port_batch *batch) {
  struct tcp_port *tcp = tcp_of(port);
  struct tcp_peer *peer = make_peer(tcp, batch->address_id);
  if (!peer) return;
  /* A newer address is likelier to answer than one that has not so far. */
  if (peer->dialled && !peer->dialled->is_connected &&
      !port_address_equal(&peer->dialled->address, batch->address))
    close_stream(tcp, peer->dialled);
  if (!sending_stream(peer)) dial(tcp, peer, batch);
  if (!sending_stream(peer)) return;

  uint8_t *bytes = tcp->buffers->outgoing;
  size_t last = (batch->count - 1) * tcp->stride;
  for (size_t offset = 0; offset < last; offset += tcp->stride)
    tcp_write_length(bytes + offset, batch->datagram_bytes);
  tcp_write_length(bytes + last, batch->last_bytes);
  note_error(tcp, tcp_stream_write(sending_stream(peer), bytes,
                                   last + TCP_LENGTH_BYTES + batch->last_bytes));
}

static bool tcp_has_room(struct port *port, uint32_t address_id) {
  const struct tcp_peer *peer = find_peer(tcp_of(port), address_id);
  return !peer || !sending_stream(peer) || !sending_stream(peer)->unsent;
}

static void tcp_restart(struct port *port, uint32_t address_id) {
  struct tcp_port *tcp = tcp_of(port);
  struct tcp_peer *peer = find_peer(tcp, address_id);
  if (!peer) return;
  uint64_t now_ns = clock_now_ns();
  struct tcp_stream *streams[] = {peer->accepted, peer->dialled};
  for (size_t i = 0; i < 2; i++)
    if (streams[i] && now_ns >= streams[i]->active_ns + RESTART_GRACE_NS)
      close_stream(tcp, streams[i]);
}

static void serve(struct tcp_port *tcp, struct tcp_stream *stream, uint32_t events) {
  if (events & EPOLLOUT) note_error(tcp, tcp_stream_flush(stream));
  if (!(events & ~EPOLLOUT)) return;
  struct tcp_reader *reader = &tcp->buffers->reader;
  ssize_t size =
      recv(stream->socket, tcp_reader_start(reader, &stream->remainder), TCP_READ_BYTES, 0);
  if (size > 0) {
    tcp_reader_add(reader, size);
    stream->active_ns = clock_now_ns();
    tcp->reading = stream;
  } else if (size == 0 || (errno != EAGAIN && errno != EINTR)) {
    if (size < 0 && errno != ENOTCONN) note_error(tcp, errno);
    close_stream(tcp, stream);
  }
}

static bool take_packet(struct tcp_port *tcp, struct port_arrival *arrival) {
  struct tcp_stream *stream = tcp->reading;
  if (!stream) return false;
  const uint8_t *bytes = NULL;
  size_t size = 0;
  enum tcp_read_result result =
      tcp_reader_next(&tcp->buffers->reader, &stream->remainder, &bytes, &size);
  tcp->source = stream->address;
  if (result != TCP_READ_PACKET) tcp->reading = NULL;
  if (result == TCP_READ_GARBAGE) close_stream(tcp, stream);
  /* Garbage arrives as an empty datagram, so that it is counted. */
  *arrival = (struct port_arrival){.bytes = bytes ? bytes : tcp->buffers->reader.bytes,
                                   .size = size,
                                   .datagram_bytes = size,
                                   .source = &tcp->source};
  return result != TCP_READ_ALL;
}

/* Each stream that is ready gets one read in turn, so a busy one cannot hold up the others. */
static bool tcp_receive(struct port *port, struct port_arrival *arrival) {
  struct tcp_port *tcp = tcp_of(port);
  for (bool has_polled = false; !take_packet(tcp, arrival);) {
    if (tcp->next_event < tcp->event_count) {
      struct epoll_event event = tcp->events[tcp->next_event++];
      if (event.data.ptr) serve(tcp, event.data.ptr, event.events);
    } else if (has_polled || port->is_dormant) {
      return false;
    } else {
      has_polled = true;
      tcp->next_event = 0;
      tcp->event_count = epoll_wait(tcp->poller, tcp->events, MAX_EVENTS, 0);
    }
  }
  return true;
}

static int tcp_prepare_sleep(struct port *port, struct pollfd fds[PORT_MAX_DESCRIPTORS]) {
  struct tcp_port *tcp = tcp_of(port);
  if (tcp->reading) return -1;
  fds[0] = (struct pollfd){.fd = tcp->poller, .events = POLLIN};
  return tcp->poller >= 0;
}

static enum port_reach tcp_reach(const struct port *port, const struct port_address *address) {
  const struct tcp_port *tcp = (const struct tcp_port *)port;
  return ip_address_reach(&tcp->interface, address, tcp->options.one_machine);
}

static void tcp_close(struct port *port) {
  struct tcp_port *tcp = tcp_of(port);
  for (uint32_t rank = 0; tcp->peers && rank < tcp->options.ranks; rank++) {
    for (unsigned i = 0; tcp->peers[rank] && i < MAX_PORTS; i++) {
      close_stream(tcp, tcp->peers[rank][i].accepted);
      close_stream(tcp, tcp->peers[rank][i].dialled);
    }
    free(tcp->peers[rank]);
  }
  fork_guard_close(tcp->poller);
  free((void *)tcp->peers);
  free(tcp->buffers);
  free(tcp);
}

static const struct port_ops TCP_OPS = {.reserve = tcp_reserve,
                                        .send = tcp_send,
                                        .receive = tcp_receive,
                                        .prepare_sleep = tcp_prepare_sleep,
                                        .reach = tcp_reach,
                                        .format = ip_address_format,
                                        .close = tcp_close,
                                        .has_room = tcp_has_room,
                                        .restart = tcp_restart};

struct port *tcp_open(const struct interface *interface, const struct tcp_options *options,
                      struct error_text *reason) {
  struct tcp_port *tcp = malloc(sizeof *tcp);
  if (!tcp) {
    error_text_from_errno(reason, "allocate a TCP port");
    return NULL;
  }
  union address listening = interface->address;
  address_set_port(&listening, options->listening_port);
  *tcp = (struct tcp_port){.port = {.ops = &TCP_OPS,
                                    .kind = PORT_TCP,
                                    .address = ip_address_pack(&listening),
                                    .datagram_bytes = TCP_MAX_PACKET_BYTES,
                                    .flows = 1,
                                    .is_dormant = true},
                           .interface = *interface,
                           .options = *options,
                           .poller = -1};
  snprintf(tcp->port.device, sizeof tcp->port.device, "%s", interface->name);
  return &tcp->port;
}
