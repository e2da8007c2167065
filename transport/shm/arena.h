/* Memory that peers on the host can map: blocks of one sparse memfd for each process.
 *
 * Any thread may call. A forked child inherits none of it. */
#ifndef TRANSPORT_SHM_ARENA_H
#define TRANSPORT_SHM_ARENA_H

#include <stddef.h>
#include <stdint.h>

#include "transport/os/error_text.h"

/* Where some bytes lie in a process's arena. */
struct arena_place {
  uint64_t offset;
  uint64_t inode;
  int32_t descriptor; /* -1 if they lie elsewhere */
};

/* Another process's arena, mapped here for reading, about as far as has been asked for. It starts
 * as zero, and one thread at a time may use it. */
struct arena_view {
  const char *base;
  size_t bytes, arena_bytes;
  bool tried;
};

/* Zeroed pages, which are there from the start. NULL, with a reason, on failure. */
void *arena_allocate(size_t bytes, struct error_text *reason);
/* False if `block` is not a live result of arena_allocate. */
bool arena_release(void *block);

struct arena_place arena_locate(const void *bytes);

/* The bytes at `place` in process `pid`, until the next call on this view, which may move it. NULL
 * if they cannot be mapped, or if that would leave the program short of address space. */
const void *arena_view_at(struct arena_view *view, int pid, struct arena_place place, size_t bytes);
void arena_view_close(struct arena_view *view);

#endif
