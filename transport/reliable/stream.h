/* A stream carries one direction of a link. It is named by its receiver's group and channel, and
 * has its own credit, so a stream that is not read holds up no other. The connection owns its
 * streams, and the rules of connection.h apply. */
#ifndef TRANSPORT_RELIABLE_STREAM_H
#define TRANSPORT_RELIABLE_STREAM_H

#include "transport/reliable/receive_queue.h"
#include "transport/reliable/send_queue.h"
#include "transport/reliable/window.h"
#include "transport/transport.h"

struct connection;
struct local_endpoint;

/* The streams of one link group, on all connections. Whoever opens it owns it. */
struct stream_group {
  uint32_t id; /* must be first: see stream_index */
  struct link_capacity capacity[CHANNEL_COUNT];
  struct link_group handle;
  unsigned backlogged_streams;
  LIST_HEAD(, receive_stream) receive_streams;
};

TAILQ_HEAD(send_stream_list, send_stream);

struct send_stream {
  uint32_t id; /* must be first: see stream_index */
  struct link_capacity capacity;
  struct connection *connection;
  /* This is NULL once the group has closed. The stream then ends when all of it is acknowledged. */
  struct stream_group *group;
  struct link *link; /* whose writer it wakes; NULL then too */
  struct send_queue queue;
  uint64_t limit;                /* the number of the first message without credit */
  uint64_t credit_packet_number; /* credit in an earlier packet is out of date */
  bool stopped;                  /* the receiver has closed, so messages are discarded */
  bool is_blocked;
  struct send_stream_list *schedule; /* the list that it waits in to send, or NULL */
  TAILQ_ENTRY(send_stream) scheduled, blocked;
};

struct receive_stream {
  uint32_t id; /* must be first: see stream_index */
  struct connection *connection;
  struct link *link; /* NULL until this end opens it */
  struct receive_queue queue;
  struct window window;
  /* The first packet sent since credit was last reclaimed. Earlier ones may have a higher limit. */
  uint64_t reclaim_packet_number;
  bool was_reset; /* the sender has closed, so fragments are discarded */
  enum credit_update { UPDATE_NONE, UPDATE_WITH_NEXT_PACKET, UPDATE_URGENT } update;
  TAILQ_ENTRY(receive_stream) pending;
  LIST_ENTRY(receive_stream) in_group;
};

/* Finds a group or a stream by the id that is its first member. A zeroed index is empty. */
struct stream_index {
  void *root;
  uint32_t *latest;
};

/* A connection's streams. */
struct streams {
  struct stream_index sending, receiving;
  /* The streams that have data to send take turns, and those with little go first. */
  struct send_stream_list small, bulk;
  unsigned small_turns; /* since bulk data last had one */

  /* The streams without credit. A timer asks for it again, in case an update was lost. */
  struct send_stream_list blocked;
  bool newly_blocked;
  unsigned query_backoff;
  uint64_t query_ns;

  /* The streams whose senders have not been told their limit, with the urgent ones first. */
  TAILQ_HEAD(, receive_stream) updates;
  struct receive_stream *last_updated;
  /* Frames that wait to be sent once. The peer asks again if it still needs one. */
  unsigned frame_count;
  struct frame frames[PACKET_MAX_FRAMES];
};

static inline uint32_t stream_id(uint32_t group_id, enum link_channel channel) {
  return group_id * CHANNEL_COUNT + channel;
}

/* stream_index.c */

void *stream_index_search(struct stream_index *index, uint32_t id);
static inline void *stream_index_find(struct stream_index *index, uint32_t id) {
  return index->latest && *index->latest == id ? index->latest : stream_index_search(index, id);
}
/* The id must be new. Returns false if memory is short. */
bool stream_index_add(struct stream_index *index, uint32_t *id);
void stream_index_remove(struct stream_index *index, const uint32_t *id);
/* Returns any entry, or NULL if there is none. */
void *stream_index_any(const struct stream_index *index);

/* send_stream.c */

/* The id must be new on this connection. Returns NULL if memory is short. */
struct send_stream *send_stream_open(struct connection *connection, struct stream_group *group,
                                     uint32_t id);
/* The caller may not use the stream afterwards. With `reset`, undelivered messages are dropped. */
void send_stream_close(struct send_stream *stream, bool reset);
bool send_stream_is_full(const struct send_stream *stream);
/* Queues a message in the buffer that has been reserved in the stream's queue. */
void send_stream_commit(struct send_stream *stream, const struct link_header *header,
                        const void *payload, size_t bytes);

/* receive_stream.c */

/* Returns the group's stream from this connection's peer, and makes it if it is new. Returns NULL
 * if memory is short. */
struct receive_stream *receive_stream_open(struct connection *connection,
                                           struct stream_group *group, enum link_channel channel);
void receive_stream_close(struct receive_stream *stream);
/* Releases the oldest message. Returns whether the sender should be told at once. */
bool receive_stream_release(struct receive_stream *stream);

/* Makes all of the group's links fail for lack of memory. */
void stream_group_fail(struct stream_group *group);

#endif
