#include "mccl/observe/page_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "mccl/base/log.h"
#include "mccl/base/process.h"
#include "transport/os/fork_guard.h"

void page_file_init(struct page_file *file) {
  *file = (struct page_file){.lock = PTHREAD_MUTEX_INITIALIZER, .descriptor = -1};
}

void page_file_free(struct page_file *file) {
  for (size_t i = 0; i < file->chunk_count; i++) munmap(file->chunks[i], PAGE_CHUNK_BYTES);
  free(file->chunks);
  free(file->unused);
  fork_guard_close(file->descriptor);
}

static void *map_shared_chunk(struct page_file *file) {
  if (file->descriptor < 0)
    file->descriptor = fork_guard_own(memfd_create(PAGE_FILE_NAME, MFD_CLOEXEC));
  off_t offset = (off_t)file->chunk_count * PAGE_CHUNK_BYTES;
  if (file->descriptor < 0 || !process_allows_file_of((uint64_t)offset + PAGE_CHUNK_BYTES) ||
      TEMP_FAILURE_RETRY(fallocate(file->descriptor, 0, offset, PAGE_CHUNK_BYTES)) != 0)
    return MAP_FAILED;
  return mmap(NULL, PAGE_CHUNK_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file->descriptor, offset);
}

/* Where a chunk cannot be shared, a private one still serves mcclCommGetStatus. */
static void *map_chunk(struct page_file *file) {
  void *chunk = map_shared_chunk(file);
  if (chunk != MAP_FAILED) return chunk;
  struct error_text reason;
  error_text_from_errno(&reason, "share the status page");
  log_line(LOG_LEVEL_WARN, "`mccl smi` will not show this rank: %s", reason.text);
  return mmap(NULL, PAGE_CHUNK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static bool resize(struct page ***array, size_t count) {
  struct page **resized = reallocarray(*array, count, sizeof(struct page *));
  if (resized) *array = resized;
  return resized != NULL;
}

static void add_chunk(struct page_file *file) {
  size_t count = file->chunk_count + 1;
  if (!resize(&file->chunks, count) || !resize(&file->unused, count * PAGES_PER_CHUNK)) return;
  struct page *chunk = map_chunk(file);
  if (chunk == MAP_FAILED) return;
  file->chunks[file->chunk_count++] = chunk;
  for (size_t i = PAGES_PER_CHUNK; i-- > 0;) file->unused[file->unused_count++] = &chunk[i];
}

struct page *page_file_take(struct page_file *file) {
  pthread_mutex_lock(&file->lock);
  if (file->unused_count == 0) add_chunk(file);
  struct page *page = file->unused_count > 0 ? file->unused[--file->unused_count] : NULL;
  pthread_mutex_unlock(&file->lock);
  return page;
}

void page_file_return(struct page_file *file, struct page *page) {
  memset(page, 0, sizeof *page);
  pthread_mutex_lock(&file->lock);
  file->unused[file->unused_count++] = page;
  pthread_mutex_unlock(&file->lock);
}
