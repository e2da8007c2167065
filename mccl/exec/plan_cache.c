#include "mccl/exec/plan_cache.h"

#include <stdlib.h>

#include "mccl/base/container_of.h"

struct cached_plan {
  struct multimap_node node;
  struct cached_plan *older;
  struct plan *plan;
};

void plan_cache_free(struct plan_cache *cache) {
  for (struct cached_plan *older, *cached = cache->newest; cached; cached = older) {
    older = cached->older;
    plan_free(cached->plan);
    free(cached);
  }
  for (int i = 0; i < 1 << RECENT_CALL_BITS; i++) free(cache->recent[i].short_call);
  multimap_free(&cache->by_choice);
  *cache = (struct plan_cache){0};
}

static const struct plan *find_or_build(struct plan_cache *cache, const struct topology *topology,
                                        struct choice choice, uint16_t root) {
  uint64_t key = (uint64_t)choice.ignores_hosts << 48 | (uint64_t)choice.algorithm << 32 |
                 (uint64_t)choice.owners << 16 | root;
  struct multimap_node *node = multimap_first(&cache->by_choice, key);
  if (node) return CONTAINER_OF(node, struct cached_plan, node)->plan;

  struct cached_plan *cached = malloc(sizeof *cached);
  struct plan *plan = cached ? choice_build_plan(choice, topology, root) : NULL;
  if (!plan) {
    free(cached);
    return NULL;
  }
  *cached = (struct cached_plan){.older = cache->newest, .plan = plan};
  cache->newest = cached;
  cache->bytes += plan_bytes(plan);
  multimap_add(&cache->by_choice, &cached->node, key);
  return plan;
}

const struct plan *plan_cache_add(struct plan_cache *cache, const struct topology *topology,
                                  const union signature *signature, struct choice choice) {
  /* Only a job of many ranks that keeps changing its roots or sizes gets this far. */
  if (cache->bytes > PLAN_CACHE_BYTES) plan_cache_free(cache);
  const struct plan *plan = find_or_build(cache, topology, choice, signature->root);
  if (!plan) return NULL;
  struct recent_call *entry = plan_cache_entry(cache, signature);
  if (entry->short_call) cache->bytes -= entry->short_call->own_bytes;
  free(entry->short_call);
  *entry = (struct recent_call){recent_call_kind(signature), signature->count, plan,
                                choice.block_elements, NULL};
  return plan;
}
