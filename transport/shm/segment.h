/* The memory that the processes of a context share on one host: a sealed memfd, from which any of
 * them allocates blocks of whole pages, and to which any of them returns a block.
 *
 * The file starts with a header. Windows follow, each twice as large as the one before, and a
 * process maps a window when it first needs it. Any thread may call. No process ever waits for
 * another, so one that dies or is stopped harms nobody. */
#ifndef TRANSPORT_SHM_SEGMENT_H
#define TRANSPORT_SHM_SEGMENT_H

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#include "transport/os/error_text.h"

/* An address names the same byte in every process. Window k has the addresses from 2^(24 + k), so
 * 0 is none of them. A block is an address and a size in one word, and 0 is no block. */
enum { SEGMENT_FIRST_WINDOW_BITS = 24, SEGMENT_WINDOWS = 16, BLOCK_UNIT_BITS = 12 };

struct segment {
  int descriptor;
  size_t page_bytes, header_bytes;
  void *header; /* zeroed at first */
  _Atomic(char *) windows[SEGMENT_WINDOWS];
};

static inline uint64_t block_address(uint64_t block) { return block >> 32 << BLOCK_UNIT_BITS; }
static inline size_t block_bytes(uint64_t block) {
  return (size_t)(uint32_t)block << BLOCK_UNIT_BITS;
}

/* Takes ownership of the descriptor. Close the segment also if this fails. */
bool segment_open(struct segment *segment, int descriptor, size_t header_bytes,
                  struct error_text *reason);
void segment_close(struct segment *segment);

/* Returns a block of at least `bytes` that reads as zeroes, and has no memory behind it yet. On
 * failure, returns 0 and sets `reason`. */
uint64_t segment_reserve(struct segment *segment, size_t bytes, struct error_text *reason);
/* Puts memory behind part of a block, and keeps what is there. Doing this before the first access
 * turns a lack of memory into an error, instead of a SIGBUS. */
bool segment_allocate(struct segment *segment, uint64_t address, size_t bytes,
                      struct error_text *reason);
/* Returns a block that has had no memory behind it. */
void segment_unreserve(struct segment *segment, uint64_t block);
/* Returns a block, and gives its memory back to the system. */
void segment_free(struct segment *segment, uint64_t block);

/* Spares this process the page faults of its first accesses to allocated pages. */
void segment_populate(void *start, size_t bytes);

char *segment_map_window(struct segment *segment, int window, struct error_text *reason);

static inline int segment_window_of(uint64_t address) {
  return 63 - SEGMENT_FIRST_WINDOW_BITS - __builtin_clzll(address);
}

/* The size of a window is also its first address. */
static inline uint64_t segment_window_bytes(int window) {
  return UINT64_C(1) << (SEGMENT_FIRST_WINDOW_BITS + window);
}

/* Returns where `address` is in this process. On failure, returns NULL and sets `reason`. */
static inline void *segment_at(struct segment *segment, uint64_t address,
                               struct error_text *reason) {
  int window = segment_window_of(address);
  char *base = atomic_load_explicit(&segment->windows[window], memory_order_acquire);
  if (!base && !(base = segment_map_window(segment, window, reason))) return NULL;
  return base + (address - segment_window_bytes(window));
}

#endif
