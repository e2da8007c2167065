/* An allocator of memory that peers on the host can map. Each process has one arena, which is a
 * sparse memfd.
 *
 * Any thread may call. A forked child inherits none of it. */
#ifndef TRANSPORT_SHM_ARENA_H
#define TRANSPORT_SHM_ARENA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "transport/os/error_text.h"

/* The location of a buffer in a process's arena. */
struct arena_place {
  uint64_t offset;
  uint64_t inode;
  int32_t descriptor; /* -1 if the buffer is not in the arena */
};

/* A read-only mapping of another process's arena, which grows on demand. It starts zeroed, and one
 * thread at a time may use it. */
struct arena_view {
  const char *base;
  size_t bytes, arena_bytes;
  bool tried;
};

/* Returns zeroed pages that are already allocated. On failure, returns NULL and sets `reason`. */
void *arena_allocate(size_t bytes, struct error_text *reason);
/* Returns false if `block` is not a live result of arena_allocate. */
bool arena_release(void *block);

struct arena_place arena_locate(const void *bytes);

static inline bool arena_holds(const void *bytes) { return arena_locate(bytes).descriptor >= 0; }

/* Returns the bytes at `place` in process `pid`. They are valid until the next call on this view,
 * which may move the mapping. Returns NULL if they cannot be mapped, or if that would leave the
 * program short of address space. */
const void *arena_view_at(struct arena_view *view, int pid, struct arena_place place, size_t bytes);
void arena_view_close(struct arena_view *view);

#endif
