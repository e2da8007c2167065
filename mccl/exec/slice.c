#include "mccl/exec/slice.h"

#include <sys/param.h>

/* A slice must keep its thread busy for a few hundred microseconds, because waking the thread and
 * learning of its end take tens. A block's slice must still fill large messages. */
enum {
  MIN_NETWORK_SLICE_BYTES = 512 << 10,
  MIN_SHARED_MEMORY_SLICE_BYTES = 2 << 20,
  MIN_BLOCK_SLICE_BYTES = 16 << 10,
};

int slice_count(const struct call *call, const struct topology *topology, int most) {
  if (topology->ranks == 1 || call->signature.count < SLICE_MIN_COUNT) return 1;
  size_t bytes = call->signature.count * call->element_bytes;
  size_t block_bytes = bytes;
  switch (call->signature.collective) {
  case COLLECTIVE_BROADCAST: break;
  case COLLECTIVE_ALL_REDUCE:
  case COLLECTIVE_REDUCE: block_bytes /= (size_t)topology->ranks; break;
  case COLLECTIVE_REDUCE_SCATTER:
  case COLLECTIVE_ALL_GATHER:
  case COLLECTIVE_GATHER:
  case COLLECTIVE_SCATTER:
  case COLLECTIVE_ALL_TO_ALL: bytes *= (size_t)topology->ranks; break;
  /* In an uneven call, ranks do not all know the same sizes. A signalling one runs by rounds. */
  default: return 1;
  }
  size_t least = topology->hosts > 1 ? MIN_NETWORK_SLICE_BYTES : MIN_SHARED_MEMORY_SLICE_BYTES;
  size_t count = MIN(bytes / least, block_bytes / MIN_BLOCK_SLICE_BYTES);
  return count < 1 ? 1 : (int)MIN(count, (size_t)most);
}
