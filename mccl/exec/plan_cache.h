/* The plans that an executor has built, within a budget of memory. A small table remembers the
 * plans of recent calls, so that a repeated call does not ask the cost model again. */
#ifndef MCCL_EXEC_PLAN_CACHE_H
#define MCCL_EXEC_PLAN_CACHE_H

#include "mccl/base/multimap.h"
#include "mccl/exec/short_call.h"
#include "mccl/plan/choice.h"

enum { RECENT_CALL_BITS = 5, PLAN_CACHE_BYTES = 2 << 20 };

struct recent_call {
  uint64_t kind, count; /* of its signature; `kind` is 0 in an unused entry */
  const struct plan *plan;
  size_t block_elements;
  struct short_call *short_call; /* owned; NULL until the call has run as a short one */
};

/* It starts as zero. */
struct plan_cache {
  struct recent_call recent[1 << RECENT_CALL_BITS];
  struct multimap by_choice;
  struct cached_plan *newest;
  size_t bytes;
};

void plan_cache_free(struct plan_cache *cache);

/* The collective, type, operator, format and root. */
static inline uint64_t recent_call_kind(const union signature *signature) {
  uint32_t fields;
  __builtin_memcpy(&fields, &signature->collective, sizeof fields);
  return (uint64_t)signature->root << 32 | fields;
}

static inline bool recent_call_is(const struct recent_call *recent,
                                  const union signature *signature) {
  return recent->kind == recent_call_kind(signature) && recent->count == signature->count;
}

/* The only entry that can hold this call. */
static inline struct recent_call *plan_cache_entry(struct plan_cache *cache,
                                                   const union signature *signature) {
  uint64_t key = recent_call_kind(signature) + (signature->count << 8);
  return &cache->recent[key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - RECENT_CALL_BITS)];
}

/* Finds or builds the plan, and fills the call's entry. That may free all other plans. Returns NULL
 * if it runs out of memory. */
const struct plan *plan_cache_add(struct plan_cache *cache, const struct topology *topology,
                                  const union signature *signature, struct choice choice);

/* The call's entry takes ownership of `known`. */
static inline void plan_cache_add_short_call(struct plan_cache *cache, struct short_call *known) {
  plan_cache_entry(cache, &known->call.signature)->short_call = known;
  cache->bytes += known->own_bytes;
}

static inline void plan_cache_forget(struct plan_cache *cache, const union signature *signature) {
  plan_cache_entry(cache, signature)->kind = 0;
}

#endif
