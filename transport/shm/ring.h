/* A link made of two single-writer rings, one each way, in memory that both ends have mapped. One
 * thread at a time may use the links of a group.
 *
 * A message takes one cell, a cache line that holds its sequence number, its header and a small
 * payload. A larger payload goes in a reply buffer or else in the writer's data area, and the cell
 * has its address. A zero-copy payload leaves its space in the area unused, unless the reader asks
 * for a copy. */
#ifndef TRANSPORT_SHM_RING_H
#define TRANSPORT_SHM_RING_H

#include "transport/link.h"
#include "transport/os/event_count.h"
#include "transport/shm/area_pool.h"
#include "transport/shm/doorbell.h"
#include "transport/shm/region.h"
#include "transport/shm/reply_buffers.h"
#include "transport/shm/zero_copy.h"

/* What all links to one process share. */
struct ring_peer {
  int process;
  struct event_count *events;
  int own_doorbell;
  struct doorbell_name doorbell;
  struct reader_pool readers;
};

/* What the links of one group share. Its owner sets the first four fields and zeroes the rest. */
struct ring_group {
  struct segment *segment;
  struct area_pool *areas;
  struct reply_budget *reply_budget;
  const struct error_text **failure; /* It is pointed at `reason` when a link cannot go on. */
  struct area_pin pin;
  struct ring_link *unflushed; /* The list of links whose peers may need waking. */
  struct error_text reason;
};

struct ring_options {
  struct ring_group *group;
  struct ring_peer *peer;
  struct ring_pair *pair;
  int side; /* 0 at one end and 1 at the other */
  /* A power of two, at least 16 and at least twice `capacity.messages`. */
  uint32_t cells;
  struct link_capacity capacity;
  /* Allocate a data area all at once, and not as it fills, so that no later call pays for it. */
  bool allocates_early;
};

size_t ring_pair_bytes(uint32_t cells);

/* Returns NULL for lack of memory. */
struct link *ring_link_open(const struct ring_options *options);
/* The group must have been flushed. The peer can still read what was committed. */
void ring_link_close(struct link *link);

/* Wakes the sleeping peers that may be waiting for what the group has committed or released. */
void ring_group_flush(struct ring_group *group);

#endif
