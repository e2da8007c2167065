/* The public allocator of buffers that peers on the host read in place. */
#include "mccl/base/arguments.h"
#include "mccl/base/error.h"
#include "transport/shm/arena.h"

mcclResult_t mcclMemAlloc(void **ptr, size_t size) {
  if (!ptr) return error_in(__func__, refuse_null("ptr"));
  *ptr = NULL;
  mcclResult_t result = check_count(size, 1, 1);
  struct error_text reason;
  if (result == mcclSuccess && !(*ptr = arena_allocate(size, &reason)))
    result = error_raise(mcclSystemError, "%s", reason.text);
  return error_in(__func__, result);
}

mcclResult_t mcclMemFree(void *ptr) {
  if (!ptr || arena_release(ptr)) return mcclSuccess;
  return error_raise(mcclInvalidArgument,
                     "mcclMemFree: ptr did not come from mcclMemAlloc in this process, or has "
                     "been freed already");
}
