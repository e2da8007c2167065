/* Flow control for streams, at their receiver. Each stream owns a window, and the endpoint owns the
 * pool that all windows grow from.
 *
 * A stream may always have its link's capacity of unread messages. Beyond that, its window follows
 * the number of messages that are read in a round trip, as TCP's receive buffer does. That extra
 * credit comes from the pool, and goes back only once the sender can no longer use it. */
#ifndef TRANSPORT_RELIABLE_WINDOW_H
#define TRANSPORT_RELIABLE_WINDOW_H

#include <sys/queue.h>

#include "transport/link.h"

struct window_pool {
  uint64_t bytes, granted_bytes;
  unsigned holder_count;
  TAILQ_HEAD(, window) holders; /* the windows with extra credit, least recently resized first */
};

/* A limit is the number of the first message that may not be sent. */
struct window {
  struct window_pool *pool;
  struct link_capacity capacity;
  uint32_t messages;   /* the size to aim for */
  uint32_t extra;      /* the messages beyond the capacity that the pool is charged for */
  uint64_t advertised; /* the limit that the sender was last told */
  uint64_t promised;   /* the highest limit that the sender may still rely on */
  /* The current measurement began at this time, with this many messages released. */
  uint64_t measured_ns, measured_released;
  uint64_t idle_ns; /* the stream counts as idle from then on, unless it is measured again */
  TAILQ_ENTRY(window) holder;
};

void window_pool_init(struct window_pool *pool, uint64_t bytes);

/* Below, `released` is the number of the stream's next message to be read. */
void window_init(struct window *window, struct window_pool *pool, struct link_capacity capacity,
                 uint64_t released);
/* Returns all extra credit to the pool, because no more messages will be accepted. */
void window_clear(struct window *window);

/* Call this when a message has arrived. If the pool has less than this window should get, it may
 * return an idle window, whose credit the caller should reclaim. Otherwise it returns NULL. */
struct window *window_resize(struct window *window, uint64_t released, uint64_t round_trip_ns,
                             uint64_t now_ns);
void window_on_released(struct window *window, uint64_t released);

/* Returns the limit to put in a packet, and records it as sent. */
uint64_t window_advertise(struct window *window, uint64_t released);
/* Returns whether the sender should be told its limit now, and not with the next packet. `seen` is
 * one past the highest message that has begun to arrive. */
bool window_update_is_urgent(const struct window *window, uint64_t released, uint64_t seen);

/* Lowers the advertised limit to the link's capacity. The pool stays charged until the sender
 * confirms that. */
void window_reclaim(struct window *window, uint64_t released);
/* Records that the sender keeps below `limit`, unless it is advertised a higher one. */
void window_on_confirmed(struct window *window, uint64_t released, uint64_t limit);

#endif
