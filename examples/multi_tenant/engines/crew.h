/* Threads that share out the tiles of a layer. The caller is one of them. */
#ifndef ENGINES_CREW_H
#define ENGINES_CREW_H

#include "engines/engine_set.h"
#include "engines/fault.h"

struct tiles {
  void (*run)(void *context, int tile);
  void *context;
  int count;
};

struct crew;

/* `home` is where its threads may run while they have no engine. Threads start when needed. */
mcclResult_t crew_create(struct crew **crew, const struct engine_set *home);
void crew_destroy(struct crew *crew);

/* Runs each tile once, with a thread pinned to each of `engines` (up to MAX_WIDTH), or with the
 * caller alone if there are none. The caller is always the same thread. */
mcclResult_t crew_run_on(struct crew *crew, const struct tiles *tiles,
                         const struct engine_set *engines);
/* The same with `width` threads, which the kernel places. */
mcclResult_t crew_run_loose(struct crew *crew, const struct tiles *tiles, int width);
/* Unpins that thread, so that it does not wake behind the next owner of its engine. */
mcclResult_t crew_go_home(struct crew *crew);

#endif
