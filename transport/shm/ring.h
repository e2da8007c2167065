/* A link made of two single-writer rings, one each way, in memory that both ends have mapped.
 *
 * A message takes one cell, which is a cache line: its flag, its header and, if that is small, its
 * payload. A larger payload goes in the ring's data area, where both ends work out its place.
 * A lent payload leaves its place there empty, until the reader says that it needs a copy. */
#ifndef TRANSPORT_SHM_RING_H
#define TRANSPORT_SHM_RING_H

#include <stdatomic.h>

#include "transport/link.h"
#include "transport/shm/doorbell.h"
#include "transport/shm/zero_copy.h"

/* Processors fetch lines in pairs, so what different cores write lies this far apart. */
enum { FALSE_SHARING_BYTES = 128, RING_CELLS = 128 };

/* One end's count of a ring. */
struct ring_position {
  uint32_t messages;
  uint32_t offset; /* in the data area */
  uint64_t bytes;  /* of the data area, passed so far */
};

/* How to wake the peer. */
struct ring_waker {
  atomic_uint *asleep;
  int doorbell;
  struct doorbell_name name;
};

struct ring_link {
  struct link link;
  struct ring *out, *in;
  uint32_t data_bytes;
  struct ring_position sent, freed, received; /* `freed` is what was last seen of the reader */
  struct ring_waker waker;

  struct remote_reader reader;
  const void *remote_payload; /* the oldest message's payload, once it has been read */

  bool has_zero_copy, sends_copies;
  uint32_t last_zero_copy;      /* `sent.messages` after it */
  char *copy_slots[RING_CELLS]; /* by cell: the place that a loan has left empty */
};

/* The size of one ring, in whole pages. */
size_t ring_bytes(struct link_capacity capacity);

/* The rings are zero when neither end has used them. */
void ring_link_init(struct ring_link *link, void *out, void *in, struct link_capacity capacity,
                    struct ring_waker waker, const struct remote_process *peer);
void ring_link_close(struct ring_link *link);

#endif
