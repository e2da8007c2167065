/* Each window starts with a bitmap that has one bit for each of its pages. A block takes the first
 * free run, which keeps the file dense. */
#include "transport/shm/segment.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "transport/os/fork_guard.h"
#include "transport/shm/mapping.h"

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23 /* from Linux 5.14 */
#endif

enum { WORD_BITS = 64 };

/* A block that one thread has used may be freed by another process, and then be reused by a second
 * thread. ThreadSanitizer sees one process only, and would take that for a race. */
#ifdef __SANITIZE_THREAD__
void AnnotateBenignRaceSized(const char *file, int line, const void *start, size_t bytes,
                             const char *why);
#define NOTE_ORDERED_BY_PEERS(start, bytes)                                                        \
  AnnotateBenignRaceSized(__FILE__, __LINE__, start, bytes, "other processes order its use")
#else
#define NOTE_ORDERED_BY_PEERS(start, bytes) ((void)0)
#endif

static size_t pages_for(const struct segment *segment, size_t bytes) {
  return (bytes + segment->page_bytes - 1) / segment->page_bytes;
}

static size_t file_offset(const struct segment *segment, uint64_t address) {
  return segment->header_bytes + address - segment_window_bytes(0);
}

/* Growing a file beyond the limit raises SIGXFSZ, which would end the program. */
static bool may_grow_to(size_t bytes, struct error_text *reason) {
  struct rlimit limit;
  return getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur >= bytes ||
         error_text_set(reason, "shared memory needs `ulimit -f` of at least %zu KiB",
                        (bytes + 1023) / 1024);
}

static bool allocate(const struct segment *segment, size_t offset, size_t bytes,
                     struct error_text *reason) {
  if (!may_grow_to(offset + bytes, reason)) return false;
  return TEMP_FAILURE_RETRY(fallocate(segment->descriptor, 0, (off_t)offset, (off_t)bytes)) == 0 ||
         error_text_from_errno(reason, "allocate shared memory");
}

static char *map(const struct segment *segment, size_t offset, size_t bytes,
                 struct error_text *reason) {
  char *base = map_sparse(bytes, PROT_READ | PROT_WRITE, MAP_SHARED, segment->descriptor, offset);
  if (!base && errno == ENOMEM)
    error_text_set(reason,
                   "cannot map %zu KiB of shared memory: raise `ulimit -v` or vm.max_map_count",
                   bytes / 1024);
  else if (!base)
    error_text_from_errno(reason, "map shared memory");
  return base;
}

bool segment_open(struct segment *segment, int descriptor, size_t header_bytes,
                  struct error_text *reason) {
  *segment =
      (struct segment){.descriptor = descriptor, .page_bytes = (size_t)sysconf(_SC_PAGESIZE)};
  segment->header_bytes = pages_for(segment, header_bytes) * segment->page_bytes;
  if (allocate(segment, 0, segment->header_bytes, reason))
    segment->header = map(segment, 0, segment->header_bytes, reason);
  return segment->header != NULL;
}

void segment_close(struct segment *segment) {
  for (int window = 0; window < SEGMENT_WINDOWS; window++)
    if (segment->windows[window]) munmap(segment->windows[window], segment_window_bytes(window));
  if (segment->header) munmap(segment->header, segment->header_bytes);
  fork_guard_close(segment->descriptor);
}

static uint64_t low_bits(size_t count) {
  return count >= WORD_BITS ? UINT64_MAX : (UINT64_C(1) << count) - 1;
}

static size_t bitmap_words(const struct segment *segment, int window) {
  return segment_window_bytes(window) / segment->page_bytes / WORD_BITS;
}

char *segment_map_window(struct segment *segment, int window, struct error_text *reason) {
  size_t bytes = segment_window_bytes(window);
  size_t offset = file_offset(segment, bytes);
  size_t bitmap_pages = pages_for(segment, bitmap_words(segment, window) * sizeof(uint64_t));
  if (!allocate(segment, offset, bitmap_pages * segment->page_bytes, reason)) return NULL;
  char *base = map(segment, offset, bytes, reason);
  if (!base) return NULL;
  NOTE_ORDERED_BY_PEERS(base, bytes);
  _Atomic uint64_t *bitmap = (_Atomic uint64_t *)base;
  for (size_t page = 0; page < bitmap_pages; page += WORD_BITS)
    bitmap[page / WORD_BITS] |= low_bits(bitmap_pages - page);

  char *earlier = NULL;
  if (atomic_compare_exchange_strong(&segment->windows[window], &earlier, base)) return base;
  munmap(base, bytes);
  return earlier;
}

/* A run of up to 64 bits lies within one word, and a longer one starts at the start of a word. */
static void clear_run(_Atomic uint64_t *bitmap, size_t first, size_t count) {
  for (size_t done = 0; done < count; done += WORD_BITS)
    bitmap[(first + done) / WORD_BITS] &= ~(low_bits(count - done) << first % WORD_BITS);
}

static bool set_if_clear(_Atomic uint64_t *word, uint64_t bits) {
  uint64_t old = atomic_load_explicit(word, memory_order_relaxed);
  while (!(old & bits))
    if (atomic_compare_exchange_weak(word, &old, old | bits)) return true;
  return false;
}

/* Returns the bits at which `count` clear bits start. */
static uint64_t run_starts(uint64_t word, size_t count) {
  uint64_t starts = ~word;
  for (size_t length = 1; length < count && starts;) {
    size_t step = length < count - length ? length : count - length;
    starts &= starts >> step;
    length += step;
  }
  return starts;
}

/* Both return the first bit of the run that they have set, or 0. That bit is the bitmap's own. */
static size_t set_short_run(_Atomic uint64_t *bitmap, size_t words, size_t count) {
  for (size_t word = 0; word < words;) {
    uint64_t starts = run_starts(atomic_load_explicit(&bitmap[word], memory_order_relaxed), count);
    if (!starts)
      word++;
    else if (set_if_clear(&bitmap[word], low_bits(count) << __builtin_ctzll(starts)))
      return word * WORD_BITS + (size_t)__builtin_ctzll(starts);
  }
  return 0;
}

static size_t set_long_run(_Atomic uint64_t *bitmap, size_t words, size_t count) {
  for (size_t first = 0; first + count <= words * WORD_BITS;) {
    size_t done = 0;
    while (done < count &&
           set_if_clear(&bitmap[(first + done) / WORD_BITS], low_bits(count - done)))
      done += WORD_BITS;
    if (done >= count) return first;
    clear_run(bitmap, first, done);
    first += done + WORD_BITS;
  }
  return 0;
}

uint64_t segment_reserve(struct segment *segment, size_t bytes, struct error_text *reason) {
  size_t pages = pages_for(segment, bytes);
  bytes = pages * segment->page_bytes;
  for (int window = 0; window < SEGMENT_WINDOWS; window++) {
    uint64_t start = segment_window_bytes(window);
    if (bytes >= start) continue;
    _Atomic uint64_t *bitmap = segment_at(segment, start, reason);
    if (!bitmap) return 0;
    size_t words = bitmap_words(segment, window);
    size_t page = pages <= WORD_BITS ? set_short_run(bitmap, words, pages)
                                     : set_long_run(bitmap, words, pages);
    if (page == 0) continue;
    uint64_t address = start + page * segment->page_bytes;
    if (may_grow_to(file_offset(segment, address + bytes), reason))
      return address >> BLOCK_UNIT_BITS << 32 | bytes >> BLOCK_UNIT_BITS;
    clear_run(bitmap, page, pages);
    return 0;
  }
  error_text_set(
      reason, "the host's shared memory has no room for %zu more KiB: destroy some communicators",
      bytes / 1024);
  return 0;
}

bool segment_allocate(struct segment *segment, uint64_t address, size_t bytes,
                      struct error_text *reason) {
  return allocate(segment, file_offset(segment, address), bytes, reason);
}

void segment_unreserve(struct segment *segment, uint64_t block) {
  uint64_t address = block_address(block);
  uint64_t start = segment_window_bytes(segment_window_of(address));
  struct error_text unused;
  _Atomic uint64_t *bitmap = segment_at(segment, start, &unused);
  if (bitmap)
    clear_run(bitmap, (address - start) / segment->page_bytes,
              block_bytes(block) / segment->page_bytes);
}

/* A block that cannot be zeroed stays reserved. */
void segment_free(struct segment *segment, uint64_t block) {
  if (TEMP_FAILURE_RETRY(fallocate(segment->descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                                   (off_t)file_offset(segment, block_address(block)),
                                   (off_t)block_bytes(block))) == 0)
    segment_unreserve(segment, block);
}

void segment_populate(void *start, size_t bytes) { madvise(start, bytes, MADV_POPULATE_WRITE); }
