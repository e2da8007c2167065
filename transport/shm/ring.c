#include "transport/shm/ring.h"

#include <string.h>
#include <unistd.h>

enum { LINE_BYTES = 64, INLINE_BYTES = 32, CELLS = RING_CELLS, ZERO_COPY = 1 << 30 };

/* Up to these sizes, a message's cost is cache-line transfers between cores and not bandwidth, so
 * prefetching pays. */
enum { WRITE_PREFETCH_BYTES = 256, READ_PREFETCH_BYTES = 4096 };

struct cell {
  _Atomic uint32_t sequence; /* the message's number, from 1; written last */
  /* This is the payload's size, plus ZERO_COPY while the payload is only in the writer's memory. */
  _Atomic uint32_t size;
  struct link_header header;
  union {
    char payload[INLINE_BYTES];
    struct zero_copy_ref ref;
  };
};
_Static_assert(sizeof(struct cell) == LINE_BYTES, "a small message is one cache line");

struct ring {
  /* The writer reads these only when the ring seems full, so they stay in the reader's cache. */
  _Atomic uint64_t freed_bytes;
  _Atomic uint32_t freed_messages;
  atomic_bool needs_copies; /* the reader cannot do zero-copy reads; never cleared */
  atomic_bool writer_waits; /* The writer waits for a release, and may go to sleep. */
  _Alignas(FALSE_SHARING_BYTES) struct cell cells[CELLS];
  char data[];
};

/* A payload never wraps around, so up to one message's space is skipped at the end of each lap. */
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
  uint32_t size =
      ((uint32_t)bytes + FALSE_SHARING_BYTES - 1) / FALSE_SHARING_BYTES * FALSE_SHARING_BYTES;
  if (position->offset + size > self->data_bytes) {
    position->bytes += self->data_bytes - position->offset;
    position->offset = 0;
  }
  char *payload = ring->data + position->offset;
  position->offset += size;
  position->bytes += size;
  return payload;
}

static inline void mark_unflushed(struct ring_link *self) {
  if (self->has_written || self->has_released) return;
  self->next_unflushed = *self->waker.unflushed;
  *self->waker.unflushed = self;
}

static inline void note_write(struct ring_link *self) {
  mark_unflushed(self);
  self->has_written = true;
}

static inline void note_release(struct ring_link *self) {
  mark_unflushed(self);
  self->has_released = true;
}

void ring_flush(struct ring_link **unflushed) {
  if (!*unflushed) return;
  /* This pairs with the fences in event_count_arm and await_release. */
  atomic_thread_fence(memory_order_seq_cst);
  for (struct ring_link *link = *unflushed; link; link = link->next_unflushed) {
    bool unblocks = link->has_released &&
                    atomic_load_explicit(&link->in->writer_waits, memory_order_relaxed) &&
                    atomic_exchange(&link->in->writer_waits, false);
    if (unblocks) atomic_thread_fence(memory_order_seq_cst);
    if ((link->has_written || unblocks) && event_count_notify(link->waker.events))
      doorbell_ring(link->waker.doorbell, &link->waker.name);
    link->has_written = link->has_released = false;
  }
  *unflushed = NULL;
}

static inline bool fits(const struct ring_link *self, const struct ring_position *end) {
  return end->messages - self->freed.messages <= CELLS &&
         end->bytes - self->freed.bytes <= self->data_bytes;
}

static void load_freed_position(struct ring_link *self) {
  self->freed.messages = atomic_load_explicit(&self->out->freed_messages, memory_order_acquire);
  self->freed.bytes = atomic_load_explicit(&self->out->freed_bytes, memory_order_acquire);
}

/* Asks the reader to wake this process after its next release. If the request is new, the reader
 * may have just missed it, so this returns true and the caller looks at the ring again. */
static bool await_release(struct ring_link *self) {
  if (atomic_load_explicit(&self->out->writer_waits, memory_order_relaxed)) return false;
  self->out->writer_waits = true;
  atomic_thread_fence(memory_order_seq_cst);
  return true;
}

static void *ring_reserve(struct link *link, size_t bytes) {
  struct ring_link *self = (struct ring_link *)link;
  struct ring_position end = self->sent;
  char *room = advance(self, self->out, &end, bytes);
  if (fits(self, &end)) return room;
  do {
    load_freed_position(self);
    if (fits(self, &end)) return room;
  } while (await_release(self));
  return NULL;
}

static inline void publish(struct ring_link *self, struct cell *cell,
                           const struct link_header *header, uint32_t size) {
  atomic_store_explicit(&cell->size, size, memory_order_relaxed);
  cell->header = *header;
  atomic_store_explicit(&cell->sequence, self->sent.messages, memory_order_release);
  note_write(self);
}

/* Asks for a cache line in order to write it. */
static inline void prefetch_for_write(const void *line) {
#ifdef __x86_64__
  __asm__ volatile("prefetchw %0" : : "m"(*(const char *)line));
#else
  __builtin_prefetch(line, 1);
#endif
}

/* Takes ownership of the cache lines for a next message of this size while this rank is waiting
 * anyway, so that writing them later does not wait for the reader's core. */
static inline void prefetch_next_slot(const struct ring_link *self, size_t bytes) {
  struct ring_position next = self->sent;
  prefetch_for_write(&self->out->cells[next.messages % CELLS]);
  if (bytes <= INLINE_BYTES) return;
  const char *room = advance(self, self->out, &next, bytes);
  for (size_t at = 0; at < bytes; at += LINE_BYTES) prefetch_for_write(room + at);
}

static void ring_commit(struct link *link, const struct link_header *header, const void *payload,
                        size_t bytes) {
  struct ring_link *self = (struct ring_link *)link;
  struct cell *cell = &self->out->cells[self->sent.messages % CELLS];
  char *room = advance(self, self->out, &self->sent, bytes);
  if (payload != room && bytes > 0) memcpy(room, payload, bytes);
  publish(self, cell, header, (uint32_t)bytes);
  if (bytes <= WRITE_PREFETCH_BYTES) prefetch_next_slot(self, bytes);
}

static void ring_send_zero_copy(struct link *link, const struct link_header *header,
                                const void *payload, size_t bytes) {
  struct ring_link *self = (struct ring_link *)link;
  if (bytes <= INLINE_BYTES || self->sends_copies) {
    ring_commit(link, header, payload, bytes);
    return;
  }
  struct cell *cell = &self->out->cells[self->sent.messages % CELLS];
  char **room = &self->copy_slots[self->sent.messages % CELLS];
  *room = advance(self, self->out, &self->sent, bytes);
  self->last_zero_copy = self->sent.messages;
  self->has_zero_copy = true;
  cell->ref = (struct zero_copy_ref){payload, arena_locate(payload)};
  publish(self, cell, header, (uint32_t)bytes | ZERO_COPY);
}

static void fall_back_to_copies(struct ring_link *self) {
  for (uint32_t message = self->freed.messages; message != self->sent.messages; message++) {
    struct cell *cell = &self->out->cells[message % CELLS];
    uint32_t size = atomic_load_explicit(&cell->size, memory_order_relaxed);
    if (!(size & ZERO_COPY)) continue;
    memcpy(self->copy_slots[message % CELLS], cell->ref.address, size - ZERO_COPY);
    atomic_store_explicit(&cell->size, size - ZERO_COPY, memory_order_release);
  }
  self->sends_copies = true;
  self->has_zero_copy = false;
  note_write(self);
}

static bool ring_reads_done(struct link *link) {
  struct ring_link *self = (struct ring_link *)link;
  while (self->has_zero_copy) {
    bool refused = atomic_load(&self->out->needs_copies);
    load_freed_position(self);
    if (refused) fall_back_to_copies(self);
    if ((int32_t)(self->freed.messages - self->last_zero_copy) >= 0) self->has_zero_copy = false;
    if (self->has_zero_copy && !await_release(self)) return false;
  }
  return true;
}

/* After one failure the reader never tries zero-copy again, because the writer then sends copies
 * and no longer keeps its buffers unchanged. */
static bool read_zero_copy(struct ring_link *self, const struct cell *cell, size_t bytes,
                           void *destination) {
  if (self->remote_payload) return true;
  if (atomic_load_explicit(&self->in->needs_copies, memory_order_relaxed)) return false;
  self->remote_payload = remote_reader_read(&self->reader, &cell->ref, bytes, destination);
  if (self->remote_payload) return true;
  self->in->needs_copies = true;
  note_release(self);
  return false;
}

static inline bool ring_peek_into(struct link *link, struct link_message *message,
                                  void *destination, size_t bytes) {
  struct ring_link *self = (struct ring_link *)link;
  struct ring_position position = self->received;
  struct cell *cell = &self->in->cells[position.messages % CELLS];
  if (atomic_load_explicit(&cell->sequence, memory_order_acquire) != position.messages + 1)
    return false;
  uint32_t size = atomic_load_explicit(&cell->size, memory_order_acquire);
  message->header = &cell->header;
  message->bytes = size & (ZERO_COPY - 1);
  if (!(size & ZERO_COPY)) {
    const char *payload = advance(self, self->in, &position, size);
    if (size > INLINE_BYTES && size <= READ_PREFETCH_BYTES)
      for (size_t at = 0; at < size; at += LINE_BYTES) __builtin_prefetch(payload + at);
    message->payload = payload;
    return true;
  }
  if (!read_zero_copy(self, cell, message->bytes, message->bytes == bytes ? destination : NULL))
    return false;
  message->payload = self->remote_payload;
  return true;
}

static bool ring_peek(struct link *link, struct link_message *message) {
  return ring_peek_into(link, message, NULL, 0);
}

static void ring_release(struct link *link) {
  struct ring_link *self = (struct ring_link *)link;
  struct ring *ring = self->in;
  struct cell *cell = &ring->cells[self->received.messages % CELLS];
  uint32_t size = atomic_load_explicit(&cell->size, memory_order_relaxed);
  advance(self, ring, &self->received, size & (ZERO_COPY - 1));
  self->remote_payload = NULL;
  atomic_store_explicit(&ring->freed_bytes, self->received.bytes, memory_order_release);
  atomic_store_explicit(&ring->freed_messages, self->received.messages, memory_order_release);
  /* A message in its cell frees nothing but that cell, and a writer that lacks cells is a whole
   * ring ahead. So most such releases can spare the flush its fence. */
  if (size > INLINE_BYTES || self->received.messages % (CELLS / 8) == 0) note_release(self);
}

void ring_link_init(struct ring_link *link, void *out, void *in, struct link_capacity capacity,
                    struct ring_waker waker, const struct remote_process *peer) {
  static const struct link_ops ops = {ring_reserve, ring_commit, ring_peek, ring_release};
  static const struct link_zero_copy_ops zero_copy = {ring_send_zero_copy, ring_reads_done,
                                                      ring_peek_into};
  *link = (struct ring_link){.link = {.ops = &ops, .zero_copy = &zero_copy},
                             .out = out,
                             .in = in,
                             .data_bytes = data_bytes(capacity),
                             .waker = waker,
                             .reader = {.process = peer, .buffer_bytes = capacity.message_bytes}};
}

void ring_link_close(struct ring_link *link) { remote_reader_close(&link->reader); }
