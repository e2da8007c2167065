#include "engines/thread_pool.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "engines/clock.h"
#include "engines/cores.h"
#include "engines/latency.h"

/* This is about the time of one tile, and about what it costs to sleep and be woken. */
#define SPIN_NS (80 * MICROSECOND)

struct worker {
  struct thread_pool *pool;
  pthread_t thread;
  pthread_cond_t wakeup;
  int engine; /* NO_ENGINE while it is not pinned */
};

struct thread_pool {
  struct engine_set allowed;
  pthread_mutex_t lock;
  struct tiles tiles;
  int width, next_tile;
  bool stopping;
  atomic_int layers;     /* begun so far */
  atomic_int unfinished; /* tiles */
  int started;
  struct worker workers[MAX_WIDTH]; /* the first is the caller */
};

/* The caller holds the lock. It is released while this function spins. */
static void spin_while(struct thread_pool *pool, const atomic_int *word, int value) {
  pthread_mutex_unlock(&pool->lock);
  for (int64_t until_ns = clock_now_ns() + SPIN_NS; *word == value && clock_now_ns() < until_ns;)
    continue;
  pthread_mutex_lock(&pool->lock);
}

static bool has_tile_for(const struct thread_pool *pool, const struct worker *worker) {
  return worker - pool->workers < pool->width && pool->next_tile < pool->tiles.count;
}

/* Tiles go to whoever asks first, so a thread that the kernel delays holds up at most one tile. */
static void run_tiles(struct thread_pool *pool, const struct worker *worker) {
  while (has_tile_for(pool, worker)) {
    struct tiles tiles = pool->tiles;
    int tile = pool->next_tile++;
    pthread_mutex_unlock(&pool->lock);
    tiles.run(tiles.context, tile);
    pthread_mutex_lock(&pool->lock);
    if (--pool->unfinished == 0) pthread_cond_signal(&pool->workers[0].wakeup);
  }
}

static void *worker_main(void *argument) {
  struct worker *worker = argument;
  struct thread_pool *pool = worker->pool;
  pthread_mutex_lock(&pool->lock);
  while (!pool->stopping) {
    if (has_tile_for(pool, worker)) {
      run_tiles(pool, worker);
      spin_while(pool, &pool->layers, pool->layers);
    } else {
      pthread_cond_wait(&worker->wakeup, &pool->lock);
    }
  }
  pthread_mutex_unlock(&pool->lock);
  return NULL;
}

static mcclResult_t pin_worker(struct worker *worker, int engine) {
  if (worker->engine == engine) return mcclSuccess;
  struct engine_set one = {0};
  if (engine >= 0) set_add(&one, engine);
  mcclResult_t result =
      cores_set_affinity(worker->thread, engine >= 0 ? &one : &worker->pool->allowed);
  if (result == mcclSuccess) worker->engine = engine;
  return result;
}

static mcclResult_t start_workers(struct thread_pool *pool, int width) {
  pool->workers[0].thread = pthread_self();
  for (; pool->started < width; pool->started++) {
    struct worker *worker = &pool->workers[pool->started];
    errno = pthread_create(&worker->thread, NULL, worker_main, worker);
    if (errno) return error_from_errno("start a thread");
    worker->engine = pool->workers[0].engine; /* a new thread inherits the caller's affinity mask */
  }
  return mcclSuccess;
}

static void run(struct thread_pool *pool, const struct tiles *tiles, int width) {
  pthread_mutex_lock(&pool->lock);
  pool->tiles = *tiles;
  pool->width = width;
  pool->next_tile = 0;
  pool->unfinished = tiles->count;
  pthread_mutex_unlock(&pool->lock);
  pool->layers++;
  for (int i = 1; i < width; i++) pthread_cond_signal(&pool->workers[i].wakeup);

  pthread_mutex_lock(&pool->lock);
  run_tiles(pool, &pool->workers[0]);
  for (int before = 0; pool->unfinished > 0 && pool->unfinished != before;) {
    before = pool->unfinished;
    spin_while(pool, &pool->unfinished, before);
  }
  while (pool->unfinished > 0) pthread_cond_wait(&pool->workers[0].wakeup, &pool->lock);
  pthread_mutex_unlock(&pool->lock);
}

mcclResult_t thread_pool_run_unpinned(struct thread_pool *pool, const struct tiles *tiles,
                                      int width) {
  if (width > MAX_WIDTH) width = MAX_WIDTH;
  mcclResult_t result = start_workers(pool, width);
  for (int i = 0; i < width && result == mcclSuccess; i++)
    result = pin_worker(&pool->workers[i], NO_ENGINE);
  if (result == mcclSuccess) run(pool, tiles, width);
  return result;
}

mcclResult_t thread_pool_run_on(struct thread_pool *pool, const struct tiles *tiles,
                                const struct engine_set *engines) {
  int width = set_count(engines);
  if (width == 0) return thread_pool_run_unpinned(pool, tiles, 1);
  if (width > MAX_WIDTH) width = MAX_WIDTH;
  mcclResult_t result = start_workers(pool, width);

  /* Migrating a thread is slow, so each thread that is already on one of the engines
   * stays there. */
  struct engine_set open = *engines;
  int engine_of[MAX_WIDTH];
  for (int i = 0; i < width; i++) {
    int present = i == 0 ? sched_getcpu() : pool->workers[i].engine;
    engine_of[i] = present >= 0 && set_has(&open, present) ? present : NO_ENGINE;
    if (engine_of[i] != NO_ENGINE) set_remove(&open, present);
  }
  for (int i = 0; i < width && result == mcclSuccess; i++) {
    int engine = engine_of[i] != NO_ENGINE ? engine_of[i] : set_next(&open, 0);
    set_remove(&open, engine);
    result = pin_worker(&pool->workers[i], engine);
  }
  if (result == mcclSuccess) run(pool, tiles, width);
  return result;
}

mcclResult_t thread_pool_unpin(struct thread_pool *pool) {
  return pin_worker(&pool->workers[0], NO_ENGINE);
}

mcclResult_t thread_pool_create(struct thread_pool **pool, const struct engine_set *allowed) {
  struct thread_pool *created = *pool = calloc(1, sizeof *created);
  if (!created) return error_from_errno("allocate a thread pool");
  created->allowed = *allowed;
  created->started = 1;
  pthread_mutex_init(&created->lock, NULL);
  for (struct worker *worker = created->workers; worker < created->workers + MAX_WIDTH; worker++) {
    *worker = (struct worker){.pool = created, .engine = NO_ENGINE};
    pthread_cond_init(&worker->wakeup, NULL);
  }
  return mcclSuccess;
}

void thread_pool_destroy(struct thread_pool *pool) {
  if (!pool) return;
  pthread_mutex_lock(&pool->lock);
  pool->stopping = true;
  pthread_mutex_unlock(&pool->lock);
  for (int i = 1; i < pool->started; i++) {
    pthread_cond_signal(&pool->workers[i].wakeup);
    pthread_join(pool->workers[i].thread, NULL);
  }
  for (int i = 0; i < MAX_WIDTH; i++) pthread_cond_destroy(&pool->workers[i].wakeup);
  pthread_mutex_destroy(&pool->lock);
  free(pool);
}
