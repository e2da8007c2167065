/* A link is a pair of reliable, ordered, bounded message queues: one to a peer and one back.
 *
 * The link owns the message buffers and lets the caller use them in place. No call blocks. Whoever
 * made the link frees it, and one thread at a time may use it. A message is a header, which the
 * link does not interpret, and a payload, which may be empty. */
#ifndef TRANSPORT_LINK_H
#define TRANSPORT_LINK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Two ranks have one link on each channel, and a full link does not block the other. */
enum link_channel { CHANNEL_COLLECTIVE, CHANNEL_POINT_TO_POINT, CHANNEL_COUNT };

/* Both ends have the same capacity. At least `messages` messages can be committed before the peer
 * releases one, provided that both ends are polled. */
struct link_capacity {
  uint32_t message_bytes; /* the largest payload */
  uint32_t messages;
};

struct link_header {
  uint64_t words[3];
};

struct link_message {
  const struct link_header *header;
  const void *payload; /* aligned to 16 bytes, unless it was sent zero-copy */
  size_t bytes;
};

struct link;

struct link_ops {
  /* Returns a buffer for the next payload, aligned to 16 bytes, or NULL if the queue is full. It
   * changes nothing, so the caller may ask again or never commit. Calls on other links leave the
   * buffer intact, but it lasts only until the link's group is flushed. */
  void *(*reserve)(struct link *link, size_t bytes);
  /* Queues a message after a successful `reserve`. `payload` is either the reserved buffer or the
   * caller's own memory, which is read during this call and never again. */
  void (*commit)(struct link *link, const struct link_header *header, const void *payload,
                 size_t bytes);
  /* Gives the oldest message, if all of it has arrived. It stays valid until `release`. */
  bool (*peek)(struct link *link, struct link_message *message);
  void (*release)(struct link *link);
};

/* Operations of links whose peer can read a payload directly from the sender's memory. */
struct link_zero_copy_ops {
  /* Like `commit`, but the payload must not change until `reads_done` returns true. */
  void (*send_zero_copy)(struct link *link, const struct link_header *header, const void *payload,
                         size_t bytes);
  /* Returns whether the peer has finished with all zero-copy payloads. Keep calling it until then:
   * if the peer turns out to be unable to read them, this call sends copies instead. */
  bool (*reads_done)(struct link *link);
  /* Like `peek`, but may read a zero-copy payload of exactly `bytes` straight into
   * `destination`. */
  bool (*peek_into)(struct link *link, struct link_message *message, void *destination,
                    size_t bytes);
};

/* Operations of links that keep a payload for retransmission, and can use the caller's buffer for
 * that instead of a copy. */
struct link_no_copy_ops {
  /* Like `commit`, but the link may read the payload until `detach_buffers`. The payload may change
   * before that only if the peer has received it. */
  void (*send_no_copy)(struct link *link, const struct link_header *header, const void *payload,
                       size_t bytes);
  /* Copies the payloads that may still be retransmitted, so the caller can reuse its buffers. */
  void (*detach_buffers)(struct link *link);
};

/* A bit that a link sets for a caller who waits for it. */
struct link_waiter {
  uint64_t *word; /* NULL if no one waits */
  uint64_t bit;
};

struct link {
  const struct link_ops *ops;
  const struct link_zero_copy_ops *zero_copy; /* NULL if unsupported */
  const struct link_no_copy_ops *no_copy;     /* NULL if unsupported */
  /* If the link has `wakes`, a caller whose `peek` or `reserve` has failed need not poll. It may
   * fill in `reader` or `writer`, which the link wakes once, when it is worth trying again. */
  bool wakes;
  struct link_waiter reader, writer;
};

/* For transports. */
static inline void link_wake(struct link_waiter *waiter) {
  if (waiter->word) *waiter->word |= waiter->bit;
  waiter->word = NULL;
}

static inline void *link_reserve(struct link *link, size_t bytes) {
  return link->ops->reserve(link, bytes);
}

static inline void link_commit(struct link *link, const struct link_header *header,
                               const void *payload, size_t bytes) {
  link->ops->commit(link, header, payload, bytes);
}

static inline bool link_peek(struct link *link, struct link_message *message) {
  return link->ops->peek(link, message);
}

static inline void link_release(struct link *link) { link->ops->release(link); }

/* Ends the link's use of all buffers given to `send_no_copy`. A link that always copies has
 * none. */
static inline void link_detach_buffers(struct link *link) {
  if (link->no_copy) link->no_copy->detach_buffers(link);
}

#endif
