/* A network's link groups, and their links. A link is a pair of streams on one connection. */
#include <stddef.h>
#include <stdlib.h>

#include "transport/net/network_private.h"

/* A smaller payload waits for the next flush, so that it is sent along with other messages. */
enum { DIRECT_BYTES = 4096 };

struct net_link {
  struct link link; /* must be first */
  struct net_group *group;
  struct net_peer *peer;
  struct send_stream *sending;
  struct receive_stream *receiving;
  bool has_reserved;
  struct net_link *next_reserved;
};

struct net_group {
  struct stream_group streams;
  struct network *network;
  struct net_link *first_reserved; /* the links that have reserved a buffer since the last flush */
};

static struct net_link *net_link_of(struct link *link) { return (struct net_link *)link; }

static struct net_group *net_group_of(const struct link_group *handle) {
  return (struct net_group *)((char *)handle - offsetof(struct net_group, streams.handle));
}

static void *reserve(struct link *link, size_t bytes) {
  struct net_link *own = net_link_of(link);
  struct net_group *group = own->group;
  if (send_stream_is_full(own->sending) || group->streams.handle.failure) return NULL;
  if (!own->has_reserved) {
    own->has_reserved = true;
    own->next_reserved = group->first_reserved;
    group->first_reserved = own;
  }
  void *room = send_queue_reserve(&own->sending->queue, bytes);
  if (!room) stream_group_fail(&group->streams);
  return room;
}

/* A large payload is encrypted straight from the caller's buffer, and is sent at once. */
static void send_no_copy(struct link *link, const struct link_header *header, const void *payload,
                         size_t bytes) {
  struct net_link *own = net_link_of(link);
  send_stream_commit(own->sending, header, payload, bytes);
  if (bytes >= DIRECT_BYTES) peer_transmit(own->peer);
  peer_enqueue(own->peer);
}

static void detach_buffers(struct link *link) {
  send_queue_detach_all(&net_link_of(link)->sending->queue);
}

/* The copy for retransmission is made after sending, when the payload is already in cache. */
static void commit(struct link *link, const struct link_header *header, const void *payload,
                   size_t bytes) {
  send_no_copy(link, header, payload, bytes);
  send_queue_detach_newest(&net_link_of(link)->sending->queue);
}

static bool peek(struct link *link, struct link_message *message) {
  const struct net_link *own = net_link_of(link);
  return receive_queue_peek(&own->receiving->queue, message) && !own->group->streams.handle.failure;
}

static void release(struct link *link) {
  struct net_link *own = net_link_of(link);
  if (receive_stream_release(own->receiving)) peer_enqueue(own->peer);
}

static const struct link_ops LINK_OPS = {
    .reserve = reserve, .commit = commit, .peek = peek, .release = release};
static const struct link_no_copy_ops NO_COPY_OPS = {send_no_copy, detach_buffers};

static bool check_group_id(uint32_t id, struct error_text *reason) {
  return id <= UINT32_MAX / CHANNEL_COUNT ||
         error_text_set(reason, "link group %u is out of range: an id is below 2^31", id);
}

static bool check_group(struct network *network, const struct link_group_options *options,
                        struct error_text *reason) {
  for (int channel = 0; channel < CHANNEL_COUNT; channel++) {
    struct link_capacity capacity = options->capacity[channel];
    if (capacity.messages < 1 || capacity.messages > PACKET_MAX_MESSAGES ||
        capacity.message_bytes > PACKET_MAX_MESSAGE_BYTES - sizeof(struct link_header))
      return error_text_set(reason, "a network link cannot hold %u messages of %u bytes",
                            capacity.messages, capacity.message_bytes);
  }
  if (stream_index_find(&network->endpoint.groups, options->id))
    return error_text_set(reason, "link group %u is already open", options->id);
  return check_group_id(options->id, reason);
}

struct link_group *network_open_group(struct transport *transport,
                                      const struct link_group_options *options,
                                      struct error_text *reason) {
  struct network *network = network_of(transport);
  if (!check_group(network, options, reason)) return NULL;
  struct net_group *group = malloc(sizeof *group);
  if (group)
    *group = (struct net_group){.streams = {.id = options->id, .handle.ops = transport->ops},
                                .network = network};
  if (!group || !stream_index_add(&network->endpoint.groups, &group->streams.id)) {
    error_text_from_errno(reason, "allocate a link group");
    free(group);
    return NULL;
  }
  for (int channel = 0; channel < CHANNEL_COUNT; channel++)
    group->streams.capacity[channel] = options->capacity[channel];
  return &group->streams.handle;
}

void network_close_group(struct link_group *handle, bool reset) {
  struct net_group *group = net_group_of(handle);
  for (struct receive_stream *next, *stream = LIST_FIRST(&group->streams.receive_streams); stream;
       stream = next) {
    next = LIST_NEXT(stream, in_group);
    struct net_link *link = net_link_of(stream->link);
    receive_stream_close(stream);
    if (!link) continue;
    send_stream_close(link->sending, reset);
    peer_enqueue(link->peer);
    free(link);
  }
  stream_index_remove(&group->network->endpoint.groups, &group->streams.id);
  free(group);
}

static struct link *make_link(struct net_group *group, struct net_peer *peer,
                              struct receive_stream *receiving, uint32_t sending_id) {
  struct net_link *link = malloc(sizeof *link);
  struct send_stream *sending =
      link ? send_stream_open(&peer->connection, &group->streams, sending_id) : NULL;
  if (!sending) {
    free(link);
    return NULL;
  }
  *link = (struct net_link){.link = {.ops = &LINK_OPS, .no_copy = &NO_COPY_OPS, .wakes = true},
                            .group = group,
                            .peer = peer,
                            .sending = sending,
                            .receiving = receiving};
  peer_enqueue(peer);
  return sending->link = receiving->link = &link->link;
}

struct link *network_open_link(struct link_group *handle, struct link_peer other,
                               enum link_channel channel, struct error_text *reason) {
  struct net_group *group = net_group_of(handle);
  struct net_peer *peer = network_connect(group->network, other.process, reason);
  if (!peer || !check_group_id(other.group_id, reason)) return NULL;
  struct connection *connection = &peer->connection;
  struct receive_stream *receiving = receive_stream_open(connection, &group->streams, channel);
  if (receiving && receiving->link) return receiving->link;
  uint32_t sending_id = stream_id(other.group_id, channel);
  if (stream_index_find(&connection->streams.sending, sending_id)) {
    error_text_set(reason, "another group already has a link to group %u of rank %d",
                   other.group_id, other.process);
    return NULL;
  }
  struct link *link = receiving ? make_link(group, peer, receiving, sending_id) : NULL;
  if (!link) error_text_from_errno(reason, "allocate a link");
  return link;
}

/* Buffers that were reserved and not committed go back to the pool, so an idle link holds none. */
void network_flush_group(struct link_group *handle) {
  struct net_group *group = net_group_of(handle);
  network_send_queued(group->network);
  for (struct net_link *link = group->first_reserved; link; link = link->next_reserved) {
    send_queue_unreserve(&link->sending->queue);
    link->has_reserved = false;
  }
  group->first_reserved = NULL;
}

enum backlog network_group_backlog(const struct link_group *handle) {
  const struct stream_group *streams = &net_group_of(handle)->streams;
  if (streams->backlogged_streams > 0) return BACKLOG_UNSENT;
  for (const struct receive_stream *stream = LIST_FIRST(&streams->receive_streams); stream;
       stream = LIST_NEXT(stream, in_group)) {
    const struct net_link *link = net_link_of(stream->link);
    if (link && link->sending->queue.oldest < link->sending->queue.next)
      return BACKLOG_UNACKNOWLEDGED;
  }
  return BACKLOG_NONE;
}
