#include "mccl/base/multimap.h"

#include <stdlib.h>

enum { KEYS_PER_BUCKET = 2, GROWTH_BITS = 2 };

/* This is Fibonacci hashing: the multiplier is 2^64 divided by the golden ratio. */
static struct multimap_node **bucket_of(struct multimap *map, uint64_t key) {
  if (!map->buckets) return &map->only_bucket;
  return &map->buckets[key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - map->bits)];
}

/* Returns the pointer to the key's oldest node, or else the NULL that ends its bucket. */
static struct multimap_node **find(struct multimap *map, uint64_t key) {
  struct multimap_node **place = bucket_of(map, key);
  while (*place && (*place)->key != key) place = &(*place)->next_key;
  return place;
}

static void grow(struct multimap *map) {
  struct multimap larger = {.bits = map->bits + GROWTH_BITS, .keys = map->keys};
  larger.buckets = calloc((size_t)1 << larger.bits, sizeof(struct multimap_node *));
  if (!larger.buckets) return;
  for (size_t i = 0; i < (size_t)1 << map->bits; i++) {
    struct multimap_node *node = map->buckets ? map->buckets[i] : map->only_bucket;
    for (struct multimap_node *next; node; node = next) {
      next = node->next_key;
      struct multimap_node **bucket = bucket_of(&larger, node->key);
      node->next_key = *bucket;
      *bucket = node;
    }
  }
  free(map->buckets);
  *map = larger;
}

void multimap_free(struct multimap *map) { free(map->buckets); }

void multimap_add(struct multimap *map, struct multimap_node *node, uint64_t key) {
  struct multimap_node **place = find(map, key);
  struct multimap_node *oldest = *place;
  if (oldest) {
    *node = (struct multimap_node){.key = key, .older = oldest->older, .newer = oldest};
    node->older->newer = oldest->older = node;
    return;
  }
  *node = (struct multimap_node){.key = key, .older = node, .newer = node};
  *place = node;
  if (++map->keys > (size_t)KEYS_PER_BUCKET << map->bits) grow(map);
}

void multimap_remove(struct multimap *map, struct multimap_node *node) {
  struct multimap_node **place = find(map, node->key);
  if (node->newer == node) {
    *place = node->next_key;
    map->keys--;
    return;
  }
  if (*place == node) {
    node->newer->next_key = node->next_key;
    *place = node->newer;
  }
  node->older->newer = node->newer;
  node->newer->older = node->older;
}

struct multimap_node *multimap_first(struct multimap *map, uint64_t key) {
  return *find(map, key);
}
