/* Virtual engines, for a tenant that decides for itself how many it wants. It never names a core:
 * each lease is bound to whichever usable engine is vacant, until it is released. */
#ifndef ENGINES_LEASE_H
#define ENGINES_LEASE_H

#include "engines/table.h"

typedef struct {
  uint64_t id; /* opaque, and never used twice */
} virtual_engine;

/* Start from {.table = a joined table}. */
struct leases {
  struct table *table;
  uint64_t issued;
  uint64_t ids[MAX_ENGINES]; /* by physical engine; 0 if it is not leased */
};

/* Gets all `count` engines or none, and holds none of them while it waits. Gives mcclTimeout after
 * `seconds`, which may be 0 to fail at once. */
mcclResult_t lease_acquire(struct leases *leases, int count, double seconds,
                           virtual_engine *engines);
mcclResult_t lease_release(struct leases *leases, virtual_engine engine);

#endif
