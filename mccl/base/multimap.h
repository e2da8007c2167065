/* A hash table from 64-bit keys to queues of nodes, which are embedded in the caller's structs.
 * Adding never fails: if memory is short, the table only gets slower. One thread at a time may use
 * it. */
#ifndef MCCL_BASE_MULTIMAP_H
#define MCCL_BASE_MULTIMAP_H

#include <stddef.h>
#include <stdint.h>

struct multimap_node {
  uint64_t key;
  struct multimap_node *older, *newer; /* a ring of the nodes with this key */
  struct multimap_node *next_key;      /* in the bucket; only the oldest node's is used */
};

/* It starts as zero, and may be moved. */
struct multimap {
  struct multimap_node **buckets; /* NULL while `only_bucket` is used */
  struct multimap_node *only_bucket;
  unsigned bits; /* There are 2^bits buckets. */
  size_t keys;
};

/* It touches no node. */
void multimap_free(struct multimap *map);

void multimap_add(struct multimap *map, struct multimap_node *node, uint64_t key);
void multimap_remove(struct multimap *map, struct multimap_node *node);

/* Returns the oldest node with this key, or NULL. */
struct multimap_node *multimap_first(struct multimap *map, uint64_t key);

#endif
