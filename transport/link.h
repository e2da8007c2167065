/* A link: a reliable, ordered, bounded queue of messages to one peer, and one back from it.
 *
 * It lends its buffers and never blocks. Whoever made the link owns it, and one thread at a time
 * may use it. A message is a header that the link carries unread, and a payload that may be empty.
 */
#ifndef TRANSPORT_LINK_H
#define TRANSPORT_LINK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Two ranks have one link on each channel, and neither can hold up the other. */
enum link_channel { CHANNEL_COLLECTIVE, CHANNEL_POINT_TO_POINT, CHANNEL_COUNT };

/* The same at both ends. At least `messages` messages can be committed before the peer releases
 * one, provided that both ends are polled. */
struct link_capacity {
  uint32_t message_bytes; /* the largest payload */
  uint32_t messages;
};

struct link_header {
  uint64_t words[3];
};

struct link_message {
  const struct link_header *header;
  const void *payload; /* aligned to 16 bytes, unless it is lent */
  size_t bytes;
};

struct link;

struct link_ops {
  /* Room for the next payload, aligned to 16 bytes, or NULL if the queue is full. It changes
   * nothing: the caller may ask again or walk away. Other links' calls leave the room alone. */
  void *(*reserve)(struct link *link, size_t bytes);
  /* Queues the message for which `reserve` has just found room. `payload` is that room, or any
   * other bytes, which are read now and never again. */
  void (*commit)(struct link *link, const struct link_header *header, const void *payload,
                 size_t bytes);
  /* The oldest message, if it has arrived whole. It stays in place until `release`. */
  bool (*peek)(struct link *link, struct link_message *message);
  void (*release)(struct link *link);
};

/* For links whose peer can read a payload where it lies. */
struct link_zero_copy_ops {
  /* Like `commit`, but the bytes must stay as they are until `reads_done`. */
  void (*send_zero_copy)(struct link *link, const struct link_header *header, const void *payload,
                         size_t bytes);
  /* Whether the peer needs no lent bytes any more. Keep asking until then: if the peer turns out to
   * be unable to read them, this is what sends a copy. */
  bool (*reads_done)(struct link *link);
  /* Like `peek`, but a lent payload of exactly `bytes` may be read straight into `destination`. */
  bool (*peek_into)(struct link *link, struct link_message *message, void *destination,
                    size_t bytes);
};

/* For links that keep a payload in case it is lost, and can keep it where it lies. */
struct link_no_copy_ops {
  /* Like `commit`, but the link may read the bytes until `detach_buffers`. They may change before
   * that only once the peer has received them. */
  void (*send_no_copy)(struct link *link, const struct link_header *header, const void *payload,
                       size_t bytes);
  /* Copies whatever it still needs of them. */
  void (*detach_buffers)(struct link *link);
};

struct link {
  const struct link_ops *ops;
  const struct link_zero_copy_ops *zero_copy; /* NULL if it cannot */
  const struct link_no_copy_ops *no_copy;     /* likewise */
};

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

/* Ends the link's use of all buffers given to `send_no_copy`. A link that always copies has none.
 */
static inline void link_detach_buffers(struct link *link) {
  if (link->no_copy) link->no_copy->detach_buffers(link);
}

#endif
