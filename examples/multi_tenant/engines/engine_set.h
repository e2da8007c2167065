/* Sets of physical engines. Engine e is the core that the kernel numbers e. */
#ifndef ENGINES_ENGINE_SET_H
#define ENGINES_ENGINE_SET_H

#include <stdbool.h>
#include <stdint.h>

enum { MAX_ENGINES = 1024, SET_WORDS = MAX_ENGINES / 64, NO_ENGINE = -1 };

struct engine_set {
  uint64_t words[SET_WORDS];
};

static inline bool set_has(const struct engine_set *set, int engine) {
  return set->words[engine / 64] >> engine % 64 & 1;
}

static inline void set_add(struct engine_set *set, int engine) {
  set->words[engine / 64] |= UINT64_C(1) << engine % 64;
}

static inline void set_remove(struct engine_set *set, int engine) {
  set->words[engine / 64] &= ~(UINT64_C(1) << engine % 64);
}

/* Engines 0 to count - 1. */
static inline struct engine_set set_of_first(int count) {
  struct engine_set set = {0};
  for (int engine = 0; engine < count; engine++) set_add(&set, engine);
  return set;
}

static inline int set_count(const struct engine_set *set) {
  int count = 0;
  for (int w = 0; w < SET_WORDS; w++)
    if (set->words[w]) count += __builtin_popcountll(set->words[w]);
  return count;
}

/* The lowest member that is at least `from`, or NO_ENGINE. */
static inline int set_next(const struct engine_set *set, int from) {
  for (; from < MAX_ENGINES; from = (from | 63) + 1) {
    uint64_t rest = set->words[from / 64] >> from % 64;
    if (rest) return from + __builtin_ctzll(rest);
  }
  return NO_ENGINE;
}

static inline struct engine_set set_both(struct engine_set a, const struct engine_set *b) {
  for (int w = 0; w < SET_WORDS; w++) a.words[w] &= b->words[w];
  return a;
}

static inline struct engine_set set_either(struct engine_set a, const struct engine_set *b) {
  for (int w = 0; w < SET_WORDS; w++) a.words[w] |= b->words[w];
  return a;
}

static inline struct engine_set set_without(struct engine_set a, const struct engine_set *b) {
  for (int w = 0; w < SET_WORDS; w++) a.words[w] &= ~b->words[w];
  return a;
}

/* The body may remove `engine` from the set. */
#define for_each_engine(engine, set)                                                               \
  for (int(engine) = set_next(set, 0); (engine) != NO_ENGINE;                                      \
       (engine) = set_next(set, (engine) + 1))

#endif
