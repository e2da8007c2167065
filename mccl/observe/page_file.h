/* The memfd that holds the status pages of one context's communicators, so that they need only one
 * descriptor. It is a series of chunks. Any thread may call. */
#ifndef MCCL_OBSERVE_PAGE_FILE_H
#define MCCL_OBSERVE_PAGE_FILE_H

#include <pthread.h>

#include "mccl/observe/page.h"

/* The name changes with the layout, so that versions pass over each other's pages. */
#define PAGE_FILE_NAME "mccl-status-3"

enum {
  PAGE_CHUNK_BYTES = 64 << 10, /* a multiple of the memory page size on any machine */
  PAGES_PER_CHUNK = PAGE_CHUNK_BYTES / sizeof(struct page)
};

struct page_file {
  pthread_mutex_t lock;
  int descriptor; /* -1 until the first page is taken, and if other processes cannot see it */
  size_t chunk_count, unused_count;
  struct page **chunks, **unused;
};

void page_file_init(struct page_file *file);
void page_file_free(struct page_file *file);

/* Returns a zeroed page, or NULL for lack of memory. */
struct page *page_file_take(struct page_file *file);
void page_file_return(struct page_file *file, struct page *page);

#endif
