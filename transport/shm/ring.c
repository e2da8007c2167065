#include "transport/shm/ring.h"

#include <string.h>
#include <unistd.h>

enum { LINE_BYTES = 64, INLINE_BYTES = 32, CELLS = 128 };

struct cell {
  _Atomic uint32_t stamp; /* the message's number, from 1; written last */
  uint32_t bytes;
  struct link_header header;
  char payload[INLINE_BYTES];
};
_Static_assert(sizeof(struct cell) == LINE_BYTES, "a small message is one cache line");

struct ring {
  /* The writer reads these only when it seems to have run out, so they stay in the reader's cache.
   */
  _Atomic uint64_t freed_bytes;
  _Atomic uint32_t freed_messages;
  _Alignas(APART_BYTES) struct cell cells[CELLS];
  char data[];
};

/* A payload is never split, so up to one message's worth is skipped at the end of each lap. */
static uint32_t data_bytes(struct link_capacity capacity) {
  return (capacity.messages + 1) * capacity.message_bytes;
}

size_t ring_bytes(struct link_capacity capacity) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE);
  return (sizeof(struct ring) + data_bytes(capacity) + page - 1) / page * page;
}

/* Moves `position` past a message, and returns where its payload is. */
static inline char *advance(const struct ring_link *self, struct ring *ring,
                            struct ring_position *position, size_t bytes) {
  struct cell *cell = &ring->cells[position->messages++ % CELLS];
  if (bytes <= INLINE_BYTES) return cell->payload;
  uint32_t size = ((uint32_t)bytes + APART_BYTES - 1) / APART_BYTES * APART_BYTES;
  if (position->offset + size > self->data_bytes) {
    position->bytes += self->data_bytes - position->offset;
    position->offset = 0;
  }
  char *payload = ring->data + position->offset;
  position->offset += size;
  position->bytes += size;
  return payload;
}

static inline void wake_peer(struct ring_link *self) {
  struct ring_waker *waker = &self->waker;
  if (atomic_load_explicit(waker->asleep, memory_order_relaxed) &&
      atomic_exchange(waker->asleep, 0))
    doorbell_ring(waker->doorbell, &waker->name);
}

static inline bool fits(const struct ring_link *self, const struct ring_position *end) {
  return end->messages - self->freed.messages <= CELLS &&
         end->bytes - self->freed.bytes <= self->data_bytes;
}

static void *ring_reserve(struct link *link, size_t bytes) {
  struct ring_link *self = (struct ring_link *)link;
  struct ring_position end = self->sent;
  char *room = advance(self, self->out, &end, bytes);
  if (fits(self, &end)) return room;
  self->freed.messages = atomic_load_explicit(&self->out->freed_messages, memory_order_acquire);
  self->freed.bytes = atomic_load_explicit(&self->out->freed_bytes, memory_order_acquire);
  return fits(self, &end) ? room : NULL;
}

static void ring_commit(struct link *link, const struct link_header *header, const void *payload,
                        size_t bytes) {
  struct ring_link *self = (struct ring_link *)link;
  struct cell *cell = &self->out->cells[self->sent.messages % CELLS];
  char *room = advance(self, self->out, &self->sent, bytes);
  if (payload != room && bytes > 0) memcpy(room, payload, bytes);
  cell->bytes = (uint32_t)bytes;
  cell->header = *header;
  atomic_store_explicit(&cell->stamp, self->sent.messages, memory_order_release);
  wake_peer(self);
}

static bool ring_peek(struct link *link, struct link_message *message) {
  struct ring_link *self = (struct ring_link *)link;
  struct ring_position position = self->received;
  struct cell *cell = &self->in->cells[position.messages % CELLS];
  if (atomic_load_explicit(&cell->stamp, memory_order_acquire) != position.messages + 1)
    return false;
  message->header = &cell->header;
  message->bytes = cell->bytes;
  message->payload = advance(self, self->in, &position, cell->bytes);
  return true;
}

static void ring_release(struct link *link) {
  struct ring_link *self = (struct ring_link *)link;
  struct ring *ring = self->in;
  advance(self, ring, &self->received, ring->cells[self->received.messages % CELLS].bytes);
  atomic_store_explicit(&ring->freed_bytes, self->received.bytes, memory_order_release);
  atomic_store_explicit(&ring->freed_messages, self->received.messages, memory_order_release);
  wake_peer(self);
}

void ring_link_init(struct ring_link *link, void *out, void *in, struct link_capacity capacity,
                    struct ring_waker waker) {
  static const struct link_ops ops = {ring_reserve, ring_commit, ring_peek, ring_release};
  *link = (struct ring_link){
      .link.ops = &ops, .out = out, .in = in, .data_bytes = data_bytes(capacity), .waker = waker};
}
