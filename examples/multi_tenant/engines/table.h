/* One tenant's handle on the engine table, which records each physical engine's owner and each
 * tenant's demand.
 *
 * Tenants use lease.h or runtime.h, which are built on this. One thread at a time may use a table,
 * and a forked child may not use its parent's. */
#ifndef ENGINES_TABLE_H
#define ENGINES_TABLE_H

#include "engines/table_file.h"

/* The longest that a tenant sleeps before it looks for dead ones. */
#define SWEEP_NS (10 * MILLISECOND)

struct table {
  struct table_file *file;
  uint64_t token;
  int slot;
  int probe_fd;
  struct engine_set usable, held;
  int leased; /* how many of the held engines came from lease.h */
  bool named;
};

/* `fd` is from table_file.h, and stays the caller's. A NULL `usable` means cores_usable. */
mcclResult_t table_join(struct table *table, int fd, const struct engine_set *usable);
/* Releases what is still held. */
void table_leave(struct table *table);

/* Takes an engine if it is vacant. */
bool table_claim(struct table *table, int engine);
mcclResult_t table_release(struct table *table, int engine);
mcclResult_t table_release_all(struct table *table);

/* Frees the slots of dead tenants, and those of their engines that this tenant could use. */
mcclResult_t table_sweep(struct table *table);

/* To sleep without missing a wake-up, read the wake count, check the table, and pass that count to
 * table_sleep. */
uint32_t table_wake_count(const struct table *table);
void table_sleep(struct table *table, uint32_t wake_count, int64_t until_ns);
void table_wake(struct table *table, int slot);
/* Asks to be woken at the next release of any engine. */
void table_listen(struct table *table);

/* Publishes a demand until `expires_ns`. A reader may see a mix of the old and the new demand,
 * which can only make the division less efficient. */
void table_post(struct table *table, const struct demand *demand, int64_t expires_ns);
void table_withdraw(struct table *table);

struct snapshot {
  int count;
  struct contender contenders[MAX_TENANTS]; /* those whose demands have not expired */
  int slots[MAX_TENANTS];
  struct engine_set vacant;  /* of the engines that any of them can use */
  struct engine_set pool;    /* vacant, or held by a contender */
  struct engine_set stalled; /* held by a tenant whose demand has expired */
};

void table_take_snapshot(const struct table *table, int64_t now_ns, struct snapshot *snapshot);

#endif
