#include "transport/shm/area_pool.h"

#include <stdlib.h>

#include "transport/os/clock.h"

enum {
  /* A process also maps the areas that its peers write for it, so it shows twice this much. */
  POOL_BYTES = 10 << 20,
  MIN_SHARE_BYTES = 512 << 10, /* enough for one communicator among many processes */
  MAX_HOLDERS_TO_ASK = 8,
};

/* Making an area takes up to a millisecond, so one that is used this often is worth keeping. */
static const uint64_t TRIM_INTERVAL_NS = 100 * NS_PER_MS;

struct peer_areas {
  /* In the order in which they were last asked to give up their areas. */
  TAILQ_HEAD(, area_holder) holders;
  size_t count, bytes;
};

bool area_pool_init(struct area_pool *pool, struct segment *segment, int processes) {
  size_t share_bytes = POOL_BYTES / (size_t)(processes > 1 ? processes - 1 : 1);
  *pool = (struct area_pool){.segment = segment,
                             .share_bytes =
                                 share_bytes > MIN_SHARE_BYTES ? share_bytes : MIN_SHARE_BYTES,
                             .next_trim_ns = NEVER_NS,
                             .peer_count = processes,
                             .peers = calloc((size_t)processes, sizeof *pool->peers)};
  pthread_mutex_init(&pool->lock, NULL);
  for (int peer = 0; pool->peers && peer < processes; peer++)
    TAILQ_INIT(&pool->peers[peer].holders);
  return pool->peers != NULL;
}

void area_pool_free(struct area_pool *pool) {
  pthread_mutex_destroy(&pool->lock);
  free(pool->peers);
}

/* The pool takes a pin only under its lock. */
void area_pool_wait_for_pin(struct area_pool *pool, struct area_pin *pin) {
  pthread_mutex_lock(&pool->lock);
  pin->taken = true;
  pthread_mutex_unlock(&pool->lock);
}

static bool exceeds_share(const struct area_pool *pool, const struct peer_areas *peer) {
  return peer->count > 1 && peer->bytes > pool->share_bytes;
}

static void schedule_trim(struct area_pool *pool, const struct peer_areas *peer) {
  if (exceeds_share(pool, peer) && pool->next_trim_ns == NEVER_NS)
    pool->next_trim_ns = clock_now_ns() + TRIM_INTERVAL_NS;
}

static void attach(struct area_pool *pool, struct area_holder *holder, struct area area) {
  struct peer_areas *peer = &pool->peers[holder->peer];
  holder->area = area;
  holder->recently_used = true;
  /* If the process dies in between, no area is left with two links. */
  atomic_store_explicit(holder->shared_block, area.block, memory_order_release);
  TAILQ_INSERT_TAIL(&peer->holders, holder, in_pool);
  peer->count++;
  peer->bytes += block_bytes(area.block);
  schedule_trim(pool, peer);
}

static void unlist(struct peer_areas *peer, struct area_holder *holder) {
  TAILQ_REMOVE(&peer->holders, holder, in_pool);
  peer->count--;
  peer->bytes -= block_bytes(holder->area.block);
}

static struct area detach(struct peer_areas *peer, struct area_holder *holder) {
  struct area area = holder->area;
  unlist(peer, holder);
  holder->area = (struct area){0};
  atomic_store_explicit(holder->shared_block, 0, memory_order_relaxed);
  return area;
}

/* The load orders the reader's last reads of the area before its next use. */
static bool is_read(const struct area_holder *holder) {
  uint32_t freed = atomic_load_explicit(holder->freed_messages, memory_order_acquire);
  return (int32_t)(freed - holder->last_message) >= 0;
}

/* Takes the first holder's area if it can spare it, and otherwise puts that holder last. With
 * `idle_only`, the area must also have gone unused since the last such request. */
static struct area ask_first(struct peer_areas *peer, bool idle_only) {
  struct area_holder *holder = TAILQ_FIRST(&peer->holders);
  TAILQ_REMOVE(&peer->holders, holder, in_pool);
  TAILQ_INSERT_TAIL(&peer->holders, holder, in_pool);
  struct area area = {0};
  if (atomic_exchange_explicit(&holder->pin->taken, true, memory_order_acquire)) return area;
  if (idle_only && holder->recently_used)
    holder->recently_used = false;
  else if (is_read(holder))
    area = detach(peer, holder);
  atomic_store_explicit(&holder->pin->taken, false, memory_order_release);
  return area;
}

/* The lock is never held during a system call. */
static void free_outside_lock(struct area_pool *pool, struct area area) {
  pthread_mutex_unlock(&pool->lock);
  segment_free(pool->segment, area.block);
  pthread_mutex_lock(&pool->lock);
}

static struct area take_over(struct area_pool *pool, struct peer_areas *peer, size_t bytes) {
  int refusals = 0;
  while (peer->count > 0 && peer->bytes + bytes > pool->share_bytes &&
         refusals < MAX_HOLDERS_TO_ASK) {
    struct area area = ask_first(peer, false);
    if (block_bytes(area.block) >= bytes) return area;
    if (area.block)
      free_outside_lock(pool, area);
    else
      refusals++;
  }
  return (struct area){0};
}

bool area_pool_acquire(struct area_pool *pool, struct area_holder *holder, size_t bytes,
                       struct error_text *reason) {
  pthread_mutex_lock(&pool->lock);
  struct area area = take_over(pool, &pool->peers[holder->peer], bytes);
  if (!area.block) {
    pthread_mutex_unlock(&pool->lock);
    area.block = segment_reserve(pool->segment, bytes, reason);
    if (!area.block) return false;
    area.base = segment_at(pool->segment, block_address(area.block), reason);
    pthread_mutex_lock(&pool->lock);
  }
  attach(pool, holder, area);
  pthread_mutex_unlock(&pool->lock);
  return true;
}

/* Doubling keeps the system calls few, while a link that has sent little costs little. */
bool area_pool_grow(struct area_pool *pool, struct area *area, size_t bytes,
                    struct error_text *reason) {
  size_t page = pool->segment->page_bytes;
  size_t old = area->allocated_bytes;
  if (bytes <= old) return true;
  bytes = bytes > 2 * old ? (bytes + page - 1) / page * page : 2 * old;
  if (bytes > block_bytes(area->block)) bytes = block_bytes(area->block);
  if (!segment_allocate(pool->segment, block_address(area->block) + old, bytes - old, reason))
    return false;
  segment_populate(area->base + old, bytes - old);
  area->allocated_bytes = bytes;
  return true;
}

void area_pool_remove(struct area_pool *pool, struct area_holder *holder) {
  struct peer_areas *peer = &pool->peers[holder->peer];
  pthread_mutex_lock(&pool->lock);
  if (holder->area.block && is_read(holder))
    free_outside_lock(pool, detach(peer, holder));
  else if (holder->area.block)
    unlist(peer, holder);
  pthread_mutex_unlock(&pool->lock);
}

void area_pool_trim(struct area_pool *pool) {
  uint64_t due_ns = atomic_load_explicit(&pool->next_trim_ns, memory_order_relaxed);
  if (due_ns == NEVER_NS || clock_now_ns() < due_ns ||
      !atomic_compare_exchange_strong(&pool->next_trim_ns, &due_ns, NEVER_NS))
    return;
  pthread_mutex_lock(&pool->lock);
  for (struct peer_areas *peer = pool->peers; peer < pool->peers + pool->peer_count; peer++) {
    for (size_t left = peer->count; left > 0 && exceeds_share(pool, peer); left--) {
      struct area area = ask_first(peer, true);
      if (area.block) free_outside_lock(pool, area);
    }
    schedule_trim(pool, peer);
  }
  pthread_mutex_unlock(&pool->lock);
}
