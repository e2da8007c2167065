/* The public loads and stores of a box. */
#include "mccl/api/tile.h"
#include "mccl/base/arguments.h"
#include "mccl/comm/semaphore.h"
#include "mccl/stream/group.h"

struct tile_copy {
  bool loads;
  struct tensor tensor;
  struct box box;
  void *buffer;
  mcclSemaphore_t moved; /* a counted reference; may be NULL */
};

static mcclResult_t run(void *state) {
  const struct tile_copy *copy = state;
  if (copy->loads)
    box_load(&copy->box, &copy->tensor, copy->buffer);
  else
    box_store(&copy->box, &copy->tensor, copy->buffer);
  if (copy->moved) semaphore_signal(copy->moved, copy->tensor.box_bytes);
  return mcclSuccess;
}

static void end(void *state, const struct error *failure) {
  const struct tile_copy *copy = state;
  if (!copy->moved) return;
  if (failure) semaphore_fail(copy->moved, failure);
  semaphore_unref(copy->moved);
}

static mcclResult_t submit(bool loads, const mcclTile_t *tile, const int64_t *coordinates,
                           void *buffer, mcclSemaphore_t moved, mcclStream_t stream) {
  static const struct task_type type = {.run = run, .end = end};
  struct tile_copy copy;
  mcclResult_t result = tile_open(tile, coordinates, &copy.tensor);
  if (result == mcclSuccess && !buffer) result = refuse_null("buffer");
  if (result == mcclSuccess && moved) result = semaphore_check(moved);
  if (result != mcclSuccess) return result;
  box_place(&copy.box, &copy.tensor, coordinates, 0, 0);
  if (ranges_overlap(buffer, copy.tensor.buffer_bytes, copy.box.origin, box_span_bytes(&copy.box)))
    return error_raise(mcclInvalidArgument, "the buffer and the box overlap: keep them apart");
  copy.loads = loads;
  copy.buffer = buffer;
  copy.moved = moved ? semaphore_ref(moved) : NULL;
  return group_submit_task(stream, &type, &copy, sizeof copy);
}

mcclResult_t mcclTileLoad(const mcclTile_t *tile, const int64_t *coordinates, void *buffer,
                          mcclSemaphore_t moved, mcclStream_t stream) {
  return error_in(__func__, submit(true, tile, coordinates, buffer, moved, stream));
}

mcclResult_t mcclTileStore(const mcclTile_t *tile, const int64_t *coordinates, const void *buffer,
                           mcclSemaphore_t moved, mcclStream_t stream) {
  return error_in(__func__, submit(false, tile, coordinates, (void *)buffer, moved, stream));
}
