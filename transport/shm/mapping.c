#include "transport/shm/mapping.h"

#include <sys/mman.h>
#include <unistd.h>

/* After mlockall(MCL_FUTURE), every new mapping is filled and counts against `ulimit -l`. So this
 * maps one page, and unlocks it before it grows. */
void *map_sparse(size_t bytes, int protection, int flags, int descriptor, size_t offset) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE);
  void *first = mmap(NULL, page, protection, flags | MAP_NORESERVE, descriptor, (off_t)offset);
  if (first == MAP_FAILED) return NULL;
  munlock(first, page);
  madvise(first, page, MADV_DONTFORK);
  madvise(first, page, MADV_DONTDUMP); /* a core dump would fill all its holes */
  void *whole = mremap(first, page, bytes, MREMAP_MAYMOVE);
  if (whole != MAP_FAILED) return whole;
  munmap(first, page);
  return NULL;
}
