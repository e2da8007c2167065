/* Memory that peers on the host can map: blocks of one sparse memfd for each process.
 *
 * Any thread may call. A forked child inherits none of it. */
#ifndef TRANSPORT_SHM_ARENA_H
#define TRANSPORT_SHM_ARENA_H

#include <stddef.h>
#include <stdint.h>

#include "transport/reason.h"

/* Where some bytes lie in a process's arena. */
struct arena_place {
  uint64_t offset;
  uint64_t inode;
  int32_t descriptor; /* -1 if they lie elsewhere */
};

/* Another process's arena, mapped here for reading. It starts as zero. */
struct arena_view {
  const char *base;
  size_t bytes;
  bool tried;
};

/* Zeroed pages, which are there from the start. NULL, with a reason, on failure. */
void *arena_allocate(size_t bytes, struct reason *reason);
/* False if `block` is not a live result of arena_allocate. */
bool arena_release(void *block);

struct arena_place arena_locate(const void *bytes);

/* The bytes at `place` in process `pid`, or NULL if its arena cannot be mapped. */
const void *arena_view_at(struct arena_view *view, int pid, struct arena_place place, size_t bytes);
void arena_view_close(struct arena_view *view);

#endif
