#include "engines/crew.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "engines/cores.h"
#include "engines/latency.h"
#include "engines/moment.h"

/* About a tile, and about what it costs to sleep and be woken. */
#define SPIN_NS (80 * MICROSECOND)

struct hand {
  struct crew *crew;
  pthread_t thread;
  pthread_cond_t called;
  int engine; /* or NO_ENGINE at home */
};

struct crew {
  struct engine_set home;
  pthread_mutex_t lock;
  struct tiles tiles;
  int width, next_tile;
  bool stopping;
  atomic_int layers;     /* begun so far */
  atomic_int unfinished; /* tiles */
  int hired;
  struct hand hands[MAX_WIDTH]; /* the first is the caller */
};

/* Called with the lock, which it drops meanwhile. */
static void spin_while(struct crew *crew, const atomic_int *word, int value) {
  pthread_mutex_unlock(&crew->lock);
  for (int64_t until_ns = moment_now() + SPIN_NS; *word == value && moment_now() < until_ns;)
    continue;
  pthread_mutex_lock(&crew->lock);
}

static bool has_tile_for(const struct crew *crew, const struct hand *hand) {
  return hand - crew->hands < crew->width && crew->next_tile < crew->tiles.count;
}

/* Tiles go to whoever asks first, so a thread that the kernel delays holds up one at most. */
static void run_tiles(struct crew *crew, const struct hand *hand) {
  while (has_tile_for(crew, hand)) {
    struct tiles tiles = crew->tiles;
    int tile = crew->next_tile++;
    pthread_mutex_unlock(&crew->lock);
    tiles.run(tiles.context, tile);
    pthread_mutex_lock(&crew->lock);
    if (--crew->unfinished == 0) pthread_cond_signal(&crew->hands[0].called);
  }
}

static void *help(void *argument) {
  struct hand *hand = argument;
  struct crew *crew = hand->crew;
  pthread_mutex_lock(&crew->lock);
  while (!crew->stopping) {
    if (has_tile_for(crew, hand)) {
      run_tiles(crew, hand);
      spin_while(crew, &crew->layers, crew->layers);
    } else {
      pthread_cond_wait(&hand->called, &crew->lock);
    }
  }
  pthread_mutex_unlock(&crew->lock);
  return NULL;
}

static mcclResult_t place(struct hand *hand, int engine) {
  if (hand->engine == engine) return mcclSuccess;
  struct engine_set one = {0};
  if (engine >= 0) set_add(&one, engine);
  mcclResult_t result = cores_confine(hand->thread, engine >= 0 ? &one : &hand->crew->home);
  if (result == mcclSuccess) hand->engine = engine;
  return result;
}

static mcclResult_t hire(struct crew *crew, int width) {
  crew->hands[0].thread = pthread_self();
  for (; crew->hired < width; crew->hired++) {
    struct hand *hand = &crew->hands[crew->hired];
    errno = pthread_create(&hand->thread, NULL, help, hand);
    if (errno) return fault_from_errno("start a thread");
    hand->engine = crew->hands[0].engine; /* it inherits the mask */
  }
  return mcclSuccess;
}

static void run(struct crew *crew, const struct tiles *tiles, int width) {
  pthread_mutex_lock(&crew->lock);
  crew->tiles = *tiles;
  crew->width = width;
  crew->next_tile = 0;
  crew->unfinished = tiles->count;
  pthread_mutex_unlock(&crew->lock);
  crew->layers++;
  for (int i = 1; i < width; i++) pthread_cond_signal(&crew->hands[i].called);

  pthread_mutex_lock(&crew->lock);
  run_tiles(crew, &crew->hands[0]);
  for (int before = 0; crew->unfinished > 0 && crew->unfinished != before;) {
    before = crew->unfinished;
    spin_while(crew, &crew->unfinished, before);
  }
  while (crew->unfinished > 0) pthread_cond_wait(&crew->hands[0].called, &crew->lock);
  pthread_mutex_unlock(&crew->lock);
}

mcclResult_t crew_run_loose(struct crew *crew, const struct tiles *tiles, int width) {
  if (width > MAX_WIDTH) width = MAX_WIDTH;
  mcclResult_t result = hire(crew, width);
  for (int i = 0; i < width && result == mcclSuccess; i++)
    result = place(&crew->hands[i], NO_ENGINE);
  if (result == mcclSuccess) run(crew, tiles, width);
  return result;
}

mcclResult_t crew_run_on(struct crew *crew, const struct tiles *tiles,
                         const struct engine_set *engines) {
  int width = set_count(engines);
  if (width == 0) return crew_run_loose(crew, tiles, 1);
  if (width > MAX_WIDTH) width = MAX_WIDTH;
  mcclResult_t result = hire(crew, width);

  /* A move is slow, so threads stay where they can, and the caller where it happens to be. */
  struct engine_set open = *engines;
  int places[MAX_WIDTH];
  for (int i = 0; i < width; i++) {
    int present = i == 0 ? sched_getcpu() : crew->hands[i].engine;
    places[i] = present >= 0 && set_has(&open, present) ? present : NO_ENGINE;
    if (places[i] != NO_ENGINE) set_remove(&open, present);
  }
  for (int i = 0; i < width && result == mcclSuccess; i++) {
    int engine = places[i] != NO_ENGINE ? places[i] : set_next(&open, 0);
    set_remove(&open, engine);
    result = place(&crew->hands[i], engine);
  }
  if (result == mcclSuccess) run(crew, tiles, width);
  return result;
}

mcclResult_t crew_go_home(struct crew *crew) { return place(&crew->hands[0], NO_ENGINE); }

mcclResult_t crew_create(struct crew **crew, const struct engine_set *home) {
  struct crew *made = *crew = calloc(1, sizeof *made);
  if (!made) return fault_from_errno("allocate a crew");
  made->home = *home;
  made->hired = 1;
  pthread_mutex_init(&made->lock, NULL);
  for (struct hand *hand = made->hands; hand < made->hands + MAX_WIDTH; hand++) {
    *hand = (struct hand){.crew = made, .engine = NO_ENGINE};
    pthread_cond_init(&hand->called, NULL);
  }
  return mcclSuccess;
}

void crew_destroy(struct crew *crew) {
  if (!crew) return;
  pthread_mutex_lock(&crew->lock);
  crew->stopping = true;
  pthread_mutex_unlock(&crew->lock);
  for (int i = 1; i < crew->hired; i++) {
    pthread_cond_signal(&crew->hands[i].called);
    pthread_join(crew->hands[i].thread, NULL);
  }
  for (int i = 0; i < MAX_WIDTH; i++) pthread_cond_destroy(&crew->hands[i].called);
  pthread_mutex_destroy(&crew->lock);
  free(crew);
}
