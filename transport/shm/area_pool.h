/* The data areas in which one process writes the payloads that do not fit in a ring's cell.
 *
 * A link gets an area when it first needs one, and keeps it. Once the links to a peer hold that
 * peer's share of the pool, a link takes the area of another whose payloads have all been read. If
 * there is none it gets a new one, so no link ever waits for another. Areas beyond the share are
 * freed when they fall idle. Any thread may use the pool. */
#ifndef TRANSPORT_SHM_AREA_POOL_H
#define TRANSPORT_SHM_AREA_POOL_H

#include <pthread.h>
#include <sys/queue.h>

#include "transport/shm/segment.h"

struct area {
  uint64_t block; /* 0 if there is none */
  char *base;
  size_t allocated_bytes; /* Memory is behind this much of it, from the start. */
};

/* While a group's pin is held, the pool leaves the areas of its links alone. */
struct area_pin {
  atomic_bool taken; /* by the group's thread, or for a moment by the pool */
  bool held;         /* by the group's thread */
};

/* A link's part in the pool. Its group's thread may use it only while it holds the pin. */
struct area_holder {
  struct area area;
  uint32_t last_message; /* The area is in use until the reader has freed this many messages. */
  bool recently_used;

  /* The link sets these once. */
  int peer;
  struct area_pin *pin;
  const _Atomic uint32_t *freed_messages;
  _Atomic uint64_t *shared_block; /* The pool keeps this equal to `area.block`. */

  TAILQ_ENTRY(area_holder) in_pool;
};

struct area_pool {
  struct segment *segment;
  size_t share_bytes;
  _Atomic uint64_t next_trim_ns; /* NEVER_NS while every peer is within its share */
  pthread_mutex_t lock;
  int peer_count;
  struct peer_areas *peers;
};

/* Returns false for lack of memory. Free the pool also then. */
bool area_pool_init(struct area_pool *pool, struct segment *segment, int processes);
void area_pool_free(struct area_pool *pool);

void area_pool_wait_for_pin(struct area_pool *pool, struct area_pin *pin);

static inline void area_pool_pin(struct area_pool *pool, struct area_pin *pin) {
  if (pin->held) return;
  if (atomic_exchange_explicit(&pin->taken, true, memory_order_acquire))
    area_pool_wait_for_pin(pool, pin);
  pin->held = true;
}

static inline void area_pool_unpin(struct area_pin *pin) {
  pin->held = false;
  atomic_store_explicit(&pin->taken, false, memory_order_release);
}

/* Gives an area of at least `bytes` to a holder that has none. */
bool area_pool_acquire(struct area_pool *pool, struct area_holder *holder, size_t bytes,
                       struct error_text *reason);
/* Puts memory behind at least the first `bytes` of an area. */
bool area_pool_grow(struct area_pool *pool, struct area *area, size_t bytes,
                    struct error_text *reason);
/* Forgets a holder. An area with unread payloads stays in `shared_block`, for the region to
 * free. */
void area_pool_remove(struct area_pool *pool, struct area_holder *holder);

/* Frees the idle areas beyond each peer's share, if `next_trim_ns` has come. */
void area_pool_trim(struct area_pool *pool);

#endif
