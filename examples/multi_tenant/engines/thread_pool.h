/* Threads that share out the tiles of a layer. The caller is one of them. */
#ifndef ENGINES_THREAD_POOL_H
#define ENGINES_THREAD_POOL_H

#include "engines/engine_set.h"
#include "engines/error.h"

struct tiles {
  void (*run)(void *context, int tile);
  void *context;
  int count;
};

struct thread_pool;

/* `allowed` is the set of cores on which threads may run while they have no engine. Threads start
 * when needed. */
mcclResult_t thread_pool_create(struct thread_pool **pool, const struct engine_set *allowed);
void thread_pool_destroy(struct thread_pool *pool);

/* Runs each tile once, with a thread pinned to each of `engines` (up to MAX_WIDTH), or with the
 * caller alone if there are none. The caller is always the same thread. */
mcclResult_t thread_pool_run_on(struct thread_pool *pool, const struct tiles *tiles,
                                const struct engine_set *engines);
/* Runs each tile once, on `width` threads that are not pinned. */
mcclResult_t thread_pool_run_unpinned(struct thread_pool *pool, const struct tiles *tiles,
                                      int width);
/* Unpins the calling thread, so that it does not have to wait for the core once another tenant owns
 * that engine. */
mcclResult_t thread_pool_unpin(struct thread_pool *pool);

#endif
