#include "transport/shm/region.h"

enum { REGION_BYTES = 4096 };

/* A member's entry in the shared copy of its process's list. */
struct shared_entry {
  _Atomic uint64_t next; /* an address, or 0 */
  _Atomic uint64_t region;
};

/* A table follows, with an entry for each member and then a block for each link. A table that does
 * not fit in the page has a block of its own. */
// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): every call reads the first field.
struct region_header {
  atomic_int zero_copy_aborted;
  _Alignas(FALSE_SHARING_BYTES) atomic_int members;
  atomic_int closed;
  _Atomic uint64_t table_block;
};

static size_t links_below(int member) {
  return CHANNEL_COUNT * (size_t)member * (size_t)(member - 1) / 2;
}

static size_t table_bytes(int members) {
  return (size_t)members * sizeof(struct shared_entry) + links_below(members) * sizeof(uint64_t);
}

static bool table_fits_in_page(int members) {
  return sizeof(struct region_header) + table_bytes(members) <= REGION_BYTES;
}

/* Returns the address of the block in `slot`, which the first member to get here allocates. On
 * failure, returns 0 and sets `reason`. */
static uint64_t share_block(struct segment *segment, _Atomic uint64_t *slot, size_t bytes,
                            struct error_text *reason) {
  if (*slot) return block_address(*slot);
  uint64_t none = 0;
  uint64_t own = segment_reserve(segment, bytes, reason);
  if (!own) return 0;
  if (!segment_allocate(segment, block_address(own), bytes, reason) ||
      !atomic_compare_exchange_strong(slot, &none, own))
    segment_free(segment, own);
  return block_address(*slot);
}

static void free_pair(struct segment *segment, uint64_t block) {
  struct error_text unused;
  struct ring_pair *pair = segment_at(segment, block_address(block), &unused);
  for (int side = 0; pair && side < 2; side++) {
    if (pair->areas[side]) segment_free(segment, pair->areas[side]);
    if (pair->reply_buffers[side]) segment_free(segment, pair->reply_buffers[side]);
  }
  segment_free(segment, block);
}

static void free_table(struct segment *segment, struct region_header *header) {
  struct error_text unused;
  int members = header->members;
  uint64_t block = header->table_block;
  struct shared_entry *table = table_fits_in_page(members) ? (void *)(header + 1) : NULL;
  if (block) table = segment_at(segment, block_address(block), &unused);
  for (size_t link = 0; table && link < links_below(members); link++) {
    uint64_t pair = ((_Atomic uint64_t *)(table + members))[link];
    if (pair) free_pair(segment, pair);
  }
  if (block) segment_free(segment, block);
}

/* The count orders every member's last access before the last member's freeing. */
static void count_close(struct segment *segment, uint64_t block) {
  struct error_text unused;
  struct region_header *header = segment_at(segment, block_address(block), &unused);
  if (!header) return;
  int members = header->members;
  if (++header->closed < members) return;
  free_table(segment, header);
  segment_free(segment, block);
}

void region_list_init(struct region_list *list, struct segment *segment,
                      _Atomic uint64_t *shared_head) {
  *list = (struct region_list){.segment = segment, .shared_head = shared_head};
  pthread_mutex_init(&list->lock, NULL);
  TAILQ_INIT(&list->open);
}

void region_list_free(struct region_list *list) { pthread_mutex_destroy(&list->lock); }

void region_list_close_for(struct segment *segment, _Atomic uint64_t *shared_head) {
  struct error_text unused;
  for (uint64_t address = atomic_exchange(shared_head, 0); address;) {
    struct shared_entry *entry = segment_at(segment, address, &unused);
    if (!entry) return;
    address = entry->next;
    count_close(segment, entry->region);
  }
}

/* One store changes the shared list, so it is whole whenever the process dies. */
static void join_list(struct region *region) {
  struct region_list *list = region->list;
  pthread_mutex_lock(&list->lock);
  region->entry->region = region->block;
  region->entry->next = *list->shared_head;
  *list->shared_head = region->entry_address;
  TAILQ_INSERT_HEAD(&list->open, region, in_list);
  pthread_mutex_unlock(&list->lock);
}

static void leave_list(struct region *region) {
  struct region_list *list = region->list;
  pthread_mutex_lock(&list->lock);
  struct region *before = TAILQ_PREV(region, region_queue, in_list);
  atomic_store(before ? &before->entry->next : list->shared_head, region->entry->next);
  TAILQ_REMOVE(&list->open, region, in_list);
  pthread_mutex_unlock(&list->lock);
}

uint64_t region_reserve(struct segment *segment, struct error_text *reason) {
  return segment_reserve(segment, REGION_BYTES, reason);
}

bool region_open(struct region *region, struct region_list *list, uint64_t block, int member,
                 int members, struct error_text *reason) {
  struct segment *segment = list->segment;
  uint64_t address = block_address(block);
  struct region_header *header = segment_at(segment, address, reason);
  if (!header || !segment_allocate(segment, address, REGION_BYTES, reason)) return false;
  header->members = members;

  uint64_t table_address = table_fits_in_page(members) ? address + sizeof *header
                                                       : share_block(segment, &header->table_block,
                                                                     table_bytes(members), reason);
  struct shared_entry *table = table_address ? segment_at(segment, table_address, reason) : NULL;
  if (!table) {
    count_close(segment, block);
    return false;
  }
  *region = (struct region){.list = list,
                            .block = block,
                            .member = member,
                            .zero_copy_aborted = &header->zero_copy_aborted,
                            .pairs = (_Atomic uint64_t *)(table + members),
                            .entry = table + member,
                            .entry_address = table_address + (size_t)member * sizeof *table};
  join_list(region);
  return true;
}

void region_close(struct region *region) {
  leave_list(region);
  count_close(region->list->segment, region->block);
}

struct ring_pair *region_pair(struct region *region, int peer, enum link_channel channel,
                              size_t bytes, struct error_text *reason) {
  struct segment *segment = region->list->segment;
  int lower = peer < region->member ? peer : region->member;
  int higher = peer < region->member ? region->member : peer;
  size_t link = links_below(higher) + (size_t)lower * CHANNEL_COUNT + channel;
  uint64_t address = share_block(segment, &region->pairs[link], bytes, reason);
  return address ? segment_at(segment, address, reason) : NULL;
}
