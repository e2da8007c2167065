/* A link made of two single-writer rings, one each way, in memory that both ends have mapped. shm.c
 * owns the link and its memory, and one thread at a time may use each end.
 *
 * A message takes one cell, a cache line that holds its sequence number, its header and a small
 * payload. A larger payload goes in the ring's data area, at an offset that both ends compute. A
 * zero-copy payload leaves its space there unused, unless the reader asks for a copy. */
#ifndef TRANSPORT_SHM_RING_H
#define TRANSPORT_SHM_RING_H

#include <stdatomic.h>

#include "transport/link.h"
#include "transport/os/event_count.h"
#include "transport/shm/doorbell.h"
#include "transport/shm/zero_copy.h"

/* Processors fetch cache lines in pairs, so data that different cores write is kept this far
 * apart. */
enum { FALSE_SHARING_BYTES = 128, RING_CELLS = 128 };

/* One end's position in a ring. */
struct ring_position {
  uint32_t messages;
  uint32_t offset; /* in the data area */
  uint64_t bytes;  /* of the data area used so far, over all laps */
};

/* How to wake the peer. */
struct ring_waker {
  struct event_count *events;
  int doorbell;
  struct doorbell_name name;
  struct ring_link **unflushed; /* The list that this link joins when the peer may need waking. */
};

struct ring_link {
  struct link link;
  struct ring *out, *in;
  uint32_t data_bytes;
  /* `freed` is the reader's position when it was last loaded. */
  struct ring_position sent, freed, received;
  struct ring_waker waker;
  bool has_written, has_released; /* since the last flush */
  struct ring_link *next_unflushed;

  struct remote_reader reader;
  const void *remote_payload; /* the oldest message's zero-copy payload, once read */

  bool has_zero_copy, sends_copies;
  /* This is the value of `sent.messages` after the latest zero-copy send. */
  uint32_t last_zero_copy;
  /* For each zero-copy cell, this is the space reserved in case the reader needs a copy. */
  char *copy_slots[RING_CELLS];
};

/* Returns the size of one ring, rounded up to whole pages. */
size_t ring_bytes(struct link_capacity capacity);

/* Both rings must be zeroed before either end first uses them. */
void ring_link_init(struct ring_link *link, void *out, void *in, struct link_capacity capacity,
                    struct ring_waker waker, const struct remote_process *peer);
void ring_link_close(struct ring_link *link);

/* Wakes the sleeping peers of a list of links, and empties the list. */
void ring_flush(struct ring_link **unflushed);

#endif
