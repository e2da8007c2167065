/* Mappings that are mostly unused. Any thread may call. */
#ifndef TRANSPORT_SHM_MAPPING_H
#define TRANSPORT_SHM_MAPPING_H

#include <stddef.h>

/* Like mmap, but only the pages that are touched cost memory, even after mlockall(MCL_FUTURE).
 * Forked children and core dumps go without the mapping. On failure, returns NULL and sets
 * errno. */
void *map_sparse(size_t bytes, int protection, int flags, int descriptor, size_t offset);

#endif
