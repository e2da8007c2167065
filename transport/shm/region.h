/* A region is what the members of one link group share: a page of the segment that leads to the
 * memory of their links. The last member to close it frees all of that. */
#ifndef TRANSPORT_SHM_REGION_H
#define TRANSPORT_SHM_REGION_H

#include <pthread.h>
#include <sys/queue.h>

#include "transport/link.h"
#include "transport/shm/segment.h"

/* Processors fetch cache lines in pairs, so data that different cores write is kept this far
 * apart. */
enum { FALSE_SHARING_BYTES = 128 };

/* The memory of a link. Of each two things in it, the lower member writes to the first. */
struct ring_pair {
  /* Each is 0, or a block that is freed with the region. */
  _Atomic uint64_t areas[2], reply_buffers[2];
  _Alignas(FALSE_SHARING_BYTES) char rings[];
};

/* The regions that one process has open. The segment has a copy of the list, so that another
 * process can close them if this one dies. Any thread may use it. */
struct region_list {
  struct segment *segment;
  _Atomic uint64_t *shared_head;
  pthread_mutex_t lock;
  TAILQ_HEAD(region_queue, region) open;
};

/* One member's hold on a region. */
struct region {
  struct region_list *list;
  TAILQ_ENTRY(region) in_list;
  uint64_t block;
  int member;
  atomic_int *zero_copy_aborted;
  _Atomic uint64_t *pairs;
  struct shared_entry *entry;
  uint64_t entry_address;
};

/* `shared_head` is a zeroed word in the segment. */
void region_list_init(struct region_list *list, struct segment *segment,
                      _Atomic uint64_t *shared_head);
void region_list_free(struct region_list *list);
/* Closes the regions of a dead process, unless another process has begun to. */
void region_list_close_for(struct segment *segment, _Atomic uint64_t *shared_head);

/* Returns the block of a new region. On failure, returns 0 and sets `reason`. */
uint64_t region_reserve(struct segment *segment, struct error_text *reason);

/* Every member opens the region once. If this fails, the member counts as having closed it. */
bool region_open(struct region *region, struct region_list *list, uint64_t block, int member,
                 int members, struct error_text *reason);
void region_close(struct region *region);

/* Returns the memory of the link to member `peer`, which starts zeroed. Both ends pass the same
 * `bytes`. On failure, returns NULL and sets `reason`. */
struct ring_pair *region_pair(struct region *region, int peer, enum link_channel channel,
                              size_t bytes, struct error_text *reason);

#endif
