#include "transport/shm/ring.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { LINE_BYTES = 64, INLINE_BYTES = 32, ZERO_COPY = 1 << 30 };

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
    struct {
      uint64_t address;     /* in the segment */
      bool is_reply_buffer; /* The reader keeps it. */
    };
    struct zero_copy_ref ref;
  };
};
_Static_assert(sizeof(struct cell) == LINE_BYTES, "a small message is one cache line");

struct ring {
  /* The writer reads these only when the ring seems full, so they stay in the reader's cache. */
  _Atomic uint32_t freed_messages;
  atomic_bool needs_copies; /* the reader cannot do zero-copy reads; never cleared */
  atomic_bool writer_waits; /* The writer waits for a release, and may go to sleep. */
  _Alignas(FALSE_SHARING_BYTES) struct cell cells[];
};

/* The space for a payload in the data area. A position counts the bytes used over all laps. */
struct slot {
  uint32_t offset, position, bytes;
};

struct ring_link {
  struct link link;
  struct ring *out, *in;
  struct ring_group *group;
  struct ring_peer *peer;
  uint32_t cell_mask;
  uint32_t sent, received;
  uint32_t freed;                 /* by the reader, when that was last loaded */
  bool has_written, has_released; /* since the last flush */
  struct ring_link *next_unflushed;

  char *found_payload; /* the oldest message's payload in the segment, once it has been peeked at */
  struct remote_reader *reader;
  const void *remote_payload; /* the oldest message's zero-copy payload, once read */
  bool has_zero_copy, sends_copies;
  uint32_t last_zero_copy; /* This is the value of `sent` after the latest zero-copy send. */

  struct reply_buffers replies;
  bool allocates_early;
  uint32_t data_bytes;
  uint32_t offset, position; /* of the end of the latest slot */
  struct area_holder holder;
  /* For each cell, where its payload lies in the data area. A message that takes no space there
   * records the position at which the next payload will start. */
  struct {
    uint32_t offset, position;
  } slots[];
};

static inline struct cell *cell_of(const struct ring_link *self, struct ring *ring,
                                   uint32_t message) {
  return &ring->cells[message & self->cell_mask];
}

__attribute__((cold)) static bool fail(struct ring_link *self, const struct error_text *reason) {
  struct ring_group *group = self->group;
  if (*group->failure) return false;
  group->reason = *reason;
  *group->failure = &group->reason;
  return false;
}

static inline void mark_unflushed(struct ring_link *self) {
  if (self->has_written || self->has_released) return;
  self->next_unflushed = self->group->unflushed;
  self->group->unflushed = self;
}

static inline void note_write(struct ring_link *self) {
  mark_unflushed(self);
  self->has_written = true;
}

static inline void note_release(struct ring_link *self) {
  mark_unflushed(self);
  self->has_released = true;
}

static inline void wake_peers(struct ring_link *first) {
  /* This pairs with the fences in event_count_arm and await_release. */
  atomic_thread_fence(memory_order_seq_cst);
  for (struct ring_link *link = first; link; link = link->next_unflushed) {
    bool unblocks = link->has_released &&
                    atomic_load_explicit(&link->in->writer_waits, memory_order_relaxed) &&
                    atomic_exchange(&link->in->writer_waits, false);
    if (unblocks) atomic_thread_fence(memory_order_seq_cst);
    if ((link->has_written || unblocks) && event_count_notify(link->peer->events))
      doorbell_ring(link->peer->own_doorbell, &link->peer->doorbell);
    link->has_written = link->has_released = false;
  }
}

void ring_group_flush(struct ring_group *group) {
  if (group->unflushed) wake_peers(group->unflushed);
  group->unflushed = NULL;
  if (!group->pin.held) return;
  area_pool_unpin(&group->pin);
  area_pool_trim(group->areas);
}

/* A payload never wraps around, so up to one message's space is skipped at the end of each lap. */
static inline struct slot next_slot(const struct ring_link *self, size_t bytes) {
  uint32_t size =
      ((uint32_t)bytes + FALSE_SHARING_BYTES - 1) / FALSE_SHARING_BYTES * FALSE_SHARING_BYTES;
  if (self->offset + size <= self->data_bytes)
    return (struct slot){self->offset, self->position, size};
  return (struct slot){0, self->position + (self->data_bytes - self->offset), size};
}

static inline struct slot take_slot(struct ring_link *self, size_t bytes) {
  struct slot slot = next_slot(self, bytes);
  self->slots[self->sent & self->cell_mask].offset = slot.offset;
  self->slots[self->sent & self->cell_mask].position = slot.position;
  self->offset = slot.offset + slot.bytes;
  self->position = slot.position + slot.bytes;
  self->holder.last_message = self->sent + 1;
  self->holder.recently_used = true;
  return slot;
}

/* `slot` is NULL for a payload that fits in its cell. */
static inline bool fits(const struct ring_link *self, const struct slot *slot) {
  uint32_t unread = self->sent - self->freed;
  if (unread > self->cell_mask) return false;
  if (!slot || unread == 0) return true;
  uint32_t oldest = self->slots[self->freed & self->cell_mask].position;
  return slot->position + slot->bytes - oldest <= self->data_bytes;
}

static void load_freed(struct ring_link *self) {
  self->freed = atomic_load_explicit(&self->out->freed_messages, memory_order_acquire);
}

/* Asks the reader to wake this process after its next release. If the request is new, the reader
 * may have just missed it, so this returns true and the caller looks at the ring again. */
static bool await_release(struct ring_link *self) {
  if (atomic_load_explicit(&self->out->writer_waits, memory_order_relaxed)) return false;
  self->out->writer_waits = true;
  atomic_thread_fence(memory_order_seq_cst);
  return true;
}

static inline bool has_room(struct ring_link *self, const struct slot *slot) {
  if (fits(self, slot)) return true;
  do {
    load_freed(self);
    if (fits(self, slot)) return true;
  } while (await_release(self));
  return false;
}

/* All payloads in the link's earlier area have been read, so it starts afresh. */
__attribute__((noinline)) static bool acquire_area(struct ring_link *self) {
  struct error_text reason;
  if (*self->group->failure) return false;
  self->holder.last_message = self->freed;
  if (!area_pool_acquire(self->group->areas, &self->holder, self->data_bytes, &reason))
    return fail(self, &reason);
  self->offset = 0;
  for (uint32_t message = self->freed; message != self->sent; message++)
    self->slots[message & self->cell_mask].position = self->position;
  return true;
}

__attribute__((noinline)) static bool grow_area(struct ring_link *self, size_t bytes) {
  struct error_text reason;
  if (*self->group->failure) return false;
  if (self->allocates_early) bytes = self->data_bytes;
  return area_pool_grow(self->group->areas, &self->holder.area, bytes, &reason) ||
         fail(self, &reason);
}

__attribute__((noinline)) static bool make_room_in_area(struct ring_link *self, size_t bytes) {
  const struct area *area = &self->holder.area;
  area_pool_pin(self->group->areas, &self->group->pin);
  if (!area->block && !acquire_area(self)) return false;
  struct slot slot = next_slot(self, bytes);
  size_t end = (size_t)slot.offset + slot.bytes;
  return has_room(self, &slot) && (end <= area->allocated_bytes || grow_area(self, end));
}

static void *ring_reserve(struct link *link, size_t bytes) {
  struct ring_link *self = (struct ring_link *)link;
  const struct reply_buffer *reply = reply_buffers_top(&self->replies);
  if (bytes > INLINE_BYTES && !reply)
    return make_room_in_area(self, bytes) ? self->holder.area.base + next_slot(self, bytes).offset
                                          : NULL;
  if (!has_room(self, NULL)) return NULL;
  return bytes > INLINE_BYTES ? reply->base : cell_of(self, self->out, self->sent)->payload;
}

/* Asks for a cache line in order to write it. */
static inline void prefetch_for_write(const void *line) {
#ifdef __x86_64__
  __asm__ volatile("prefetchw %0" : : "m"(*(const char *)line));
#else
  __builtin_prefetch(line, 1);
#endif
}

static inline void publish(struct ring_link *self, struct cell *cell,
                           const struct link_header *header, uint32_t size) {
  /* The payload may derive from a zero-copy read of a buffer that its sender has taken back. With
   * this fence, the next rank also sees the abort flag which that sender set first. */
  if (size > INLINE_BYTES) atomic_thread_fence(memory_order_acquire);
  atomic_store_explicit(&cell->size, size, memory_order_relaxed);
  cell->header = *header;
  atomic_store_explicit(&cell->sequence, ++self->sent, memory_order_release);
  prefetch_for_write(cell_of(self, self->out, self->sent));
  note_write(self);
}

/* Takes ownership of the cache lines for a next payload of this size while this rank is waiting
 * anyway, so that writing them later does not wait for the reader's core. */
static inline void prefetch_next_slot(const struct ring_link *self, size_t bytes) {
  const char *room = self->holder.area.base + next_slot(self, bytes).offset;
  for (size_t at = 0; at < bytes; at += LINE_BYTES) prefetch_for_write(room + at);
}

static inline void copy_to_area(struct ring_link *self, struct cell *cell, uint32_t offset,
                                const void *payload, size_t bytes) {
  const struct area *area = &self->holder.area;
  if (payload != area->base + offset) memcpy(area->base + offset, payload, bytes);
  cell->address = block_address(area->block) + offset;
  cell->is_reply_buffer = false;
}

__attribute__((noinline)) static void commit_in_area(struct ring_link *self,
                                                     const struct link_header *header,
                                                     const void *payload, size_t bytes) {
  struct cell *cell = cell_of(self, self->out, self->sent);
  copy_to_area(self, cell, take_slot(self, bytes).offset, payload, bytes);
  publish(self, cell, header, (uint32_t)bytes);
  if (bytes <= WRITE_PREFETCH_BYTES) prefetch_next_slot(self, bytes);
  reply_buffers_note_miss(&self->replies);
}

static void ring_commit(struct link *link, const struct link_header *header, const void *payload,
                        size_t bytes) {
  struct ring_link *self = (struct ring_link *)link;
  struct cell *cell = cell_of(self, self->out, self->sent);
  const struct reply_buffer *reply = reply_buffers_top(&self->replies);
  if (bytes <= INLINE_BYTES) {
    if (payload != cell->payload && bytes > 0) memcpy(cell->payload, payload, bytes);
  } else if (reply) {
    if (payload != reply->base) memcpy(reply->base, payload, bytes);
    cell->address = reply->address;
    cell->is_reply_buffer = true;
    reply_buffers_pop(&self->replies);
  } else {
    commit_in_area(self, header, payload, bytes);
    return;
  }
  self->slots[self->sent & self->cell_mask].position = self->position;
  publish(self, cell, header, (uint32_t)bytes);
}

static void ring_send_zero_copy(struct link *link, const struct link_header *header,
                                const void *payload, size_t bytes) {
  struct ring_link *self = (struct ring_link *)link;
  /* The caller's reservation may be a reply buffer, while the area is full. */
  if (bytes <= INLINE_BYTES || self->sends_copies ||
      (reply_buffers_top(&self->replies) && !make_room_in_area(self, bytes))) {
    ring_commit(link, header, payload, bytes);
    return;
  }
  struct cell *cell = cell_of(self, self->out, self->sent);
  take_slot(self, bytes);
  cell->ref = (struct zero_copy_ref){payload, arena_locate(payload)};
  publish(self, cell, header, (uint32_t)bytes | ZERO_COPY);
  self->last_zero_copy = self->sent;
  self->has_zero_copy = true;
}

/* The reader that has asked for this no longer reads a cell's `ref`, so it can be replaced. */
static void fall_back_to_copies(struct ring_link *self) {
  area_pool_pin(self->group->areas, &self->group->pin);
  for (uint32_t message = self->freed; message != self->sent; message++) {
    struct cell *cell = cell_of(self, self->out, message);
    uint32_t size = atomic_load_explicit(&cell->size, memory_order_relaxed);
    if (!(size & ZERO_COPY)) continue;
    copy_to_area(self, cell, self->slots[message & self->cell_mask].offset, cell->ref.address,
                 size - ZERO_COPY);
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
    load_freed(self);
    if (refused) fall_back_to_copies(self);
    if ((int32_t)(self->freed - self->last_zero_copy) >= 0) self->has_zero_copy = false;
    if (self->has_zero_copy && !await_release(self)) return false;
  }
  return true;
}

static void return_reader(struct ring_link *self) {
  reader_pool_return(&self->peer->readers, self->reader);
  self->reader = NULL;
  self->remote_payload = NULL;
}

/* After one failure the reader never tries zero-copy again, because the writer then sends copies
 * and no longer keeps its buffers unchanged. */
static const void *read_zero_copy(struct ring_link *self, const struct cell *cell, size_t bytes,
                                  void *destination) {
  if (self->remote_payload || atomic_load_explicit(&self->in->needs_copies, memory_order_relaxed))
    return self->remote_payload;
  self->reader = reader_pool_take(&self->peer->readers);
  if (self->reader)
    self->remote_payload = remote_reader_read(self->reader, &cell->ref, bytes, destination);
  if (self->remote_payload) return self->remote_payload;
  if (self->reader) return_reader(self);
  self->in->needs_copies = true;
  note_release(self);
  return NULL;
}

static const void *find_in_segment(struct ring_link *self, const struct cell *cell, size_t bytes) {
  struct error_text reason;
  char *payload = self->found_payload = segment_at(self->group->segment, cell->address, &reason);
  if (!payload)
    fail(self, &reason);
  else if (bytes <= READ_PREFETCH_BYTES)
    for (size_t at = 0; at < bytes; at += LINE_BYTES) __builtin_prefetch(payload + at);
  return payload;
}

static inline bool ring_peek_into(struct link *link, struct link_message *message,
                                  void *destination, size_t bytes) {
  struct ring_link *self = (struct ring_link *)link;
  struct cell *cell = cell_of(self, self->in, self->received);
  if (atomic_load_explicit(&cell->sequence, memory_order_acquire) != self->received + 1)
    return false;
  uint32_t size = atomic_load_explicit(&cell->size, memory_order_acquire);
  message->header = &cell->header;
  message->bytes = size & (ZERO_COPY - 1);
  if (size <= INLINE_BYTES)
    message->payload = cell->payload;
  else if (size & ZERO_COPY)
    message->payload =
        read_zero_copy(self, cell, message->bytes, message->bytes == bytes ? destination : NULL);
  else
    message->payload = find_in_segment(self, cell, size);
  return message->payload != NULL;
}

static bool ring_peek(struct link *link, struct link_message *message) {
  return ring_peek_into(link, message, NULL, 0);
}

static void ring_release(struct link *link) {
  struct ring_link *self = (struct ring_link *)link;
  struct cell *cell = cell_of(self, self->in, self->received);
  uint32_t size = atomic_load_explicit(&cell->size, memory_order_relaxed);
  bool is_copy = size > INLINE_BYTES && !(size & ZERO_COPY);
  bool frees_slot = size > INLINE_BYTES && !(is_copy && cell->is_reply_buffer);
  self->replies.payloads_read += is_copy;
  if (is_copy && !frees_slot)
    reply_buffers_push(&self->replies, (struct reply_buffer){cell->address, self->found_payload});
  if (self->reader) return_reader(self);
  atomic_store_explicit(&self->in->freed_messages, ++self->received, memory_order_release);
  /* A message without a slot frees nothing but its cell, and a writer that lacks cells is a whole
   * ring ahead. So most such releases can spare the flush its fence. */
  if (frees_slot || (self->received & self->cell_mask / 8) == 0) note_release(self);
}

static size_t ring_bytes(uint32_t cells) {
  return sizeof(struct ring) + cells * sizeof(struct cell);
}

size_t ring_pair_bytes(uint32_t cells) { return sizeof(struct ring_pair) + 2 * ring_bytes(cells); }

struct link *ring_link_open(const struct ring_options *options) {
  static const struct link_ops ops = {ring_reserve, ring_commit, ring_peek, ring_release};
  static const struct link_zero_copy_ops zero_copy = {ring_send_zero_copy, ring_reads_done,
                                                      ring_peek_into};
  struct ring_link *self = calloc(1, sizeof *self + options->cells * sizeof *self->slots);
  if (!self) return NULL;
  struct ring *rings[] = {(struct ring *)options->pair->rings,
                          (struct ring *)(options->pair->rings + ring_bytes(options->cells))};
  struct link_capacity capacity = options->capacity;
  *self =
      (struct ring_link){.link = {.ops = &ops, .zero_copy = &zero_copy},
                         .out = rings[options->side],
                         .in = rings[1 - options->side],
                         .group = options->group,
                         .peer = options->peer,
                         .cell_mask = options->cells - 1,
                         .replies = {.segment = options->group->segment,
                                     .budget = options->group->reply_budget,
                                     .shared_block = &options->pair->reply_buffers[options->side],
                                     .buffer_bytes = roundup(capacity.message_bytes,
                                                             options->group->segment->page_bytes),
                                     .allocates_early = options->allocates_early},
                         .allocates_early = options->allocates_early,
                         .holder = {.peer = options->peer->process,
                                    .pin = &options->group->pin,
                                    .freed_messages = &rings[options->side]->freed_messages,
                                    .shared_block = &options->pair->areas[options->side]}};
  self->data_bytes = (capacity.messages + 1) * next_slot(self, capacity.message_bytes).bytes;
  return &self->link;
}

void ring_link_close(struct link *link) {
  struct ring_link *self = (struct ring_link *)link;
  if (self->reader) return_reader(self);
  area_pool_remove(self->group->areas, &self->holder);
  reply_buffers_close(&self->replies);
  free(self);
}
