/* One tenant's place at the engine table: who owns which physical engine, and who wants what.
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
  uint64_t ticket;
  int seat;
  int probe_fd;
  struct engine_set usable, held;
  int leased; /* of those held, by lease.h */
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

/* Frees the seats of dead tenants, and those of their engines that this one could use. */
mcclResult_t table_sweep(struct table *table);

/* To sleep without missing a ring: read the bell, look at the table, and sleep on that reading. */
uint32_t table_bell(const struct table *table);
void table_sleep(struct table *table, uint32_t bell, int64_t until_ns);
void table_ring(struct table *table, int seat);
/* Asks for a ring at the next release of any engine. */
void table_listen(struct table *table);

/* Shows a demand until `expires_ns`. A reader may see parts of two, which costs only time. */
void table_post(struct table *table, const struct demand *demand, int64_t expires_ns);
void table_withdraw(struct table *table);

struct survey {
  int count;
  struct contender contenders[MAX_TENANTS]; /* those whose demands have not expired */
  int seats[MAX_TENANTS];
  struct engine_set vacant;  /* of the engines that any of them can use */
  struct engine_set pool;    /* vacant, or held by a contender */
  struct engine_set stalled; /* held by a tenant whose demand has expired */
};

void table_survey(const struct table *table, int64_t now_ns, struct survey *survey);

#endif
