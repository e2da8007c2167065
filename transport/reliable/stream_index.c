/* An index is one of the C library's search trees, and remembers the entry that was found last. */
#include <search.h>

#include "transport/reliable/stream.h"

static int compare(const void *a, const void *b) {
  uint32_t first = *(const uint32_t *)a, second = *(const uint32_t *)b;
  return (first > second) - (first < second);
}

void *stream_index_search(struct stream_index *index, uint32_t id) {
  uint32_t **node = tfind(&id, &index->root, compare);
  return node ? index->latest = *node : NULL;
}

bool stream_index_add(struct stream_index *index, uint32_t *id) {
  return tsearch(id, &index->root, compare) != NULL;
}

void stream_index_remove(struct stream_index *index, const uint32_t *id) {
  tdelete(id, &index->root, compare);
  index->latest = NULL;
}

void *stream_index_any(const struct stream_index *index) {
  return index->root ? *(void **)index->root : NULL;
}
