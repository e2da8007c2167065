/* Layers as stream commands. One thread at a time may use a tenant.
 *
 * Collectives go on the same stream, between layers. They need no engine, and under the runtime a
 * tenant holds none while it is in one, so a rank that holds an engine never waits for a rank that
 * needs that engine. */
#ifndef ENGINES_TENANT_H
#define ENGINES_TENANT_H

#include "engines/runtime.h"
#include "engines/thread_pool.h"

enum placement {
  BY_RUNTIME, /* the engines that the runtime grants before each layer */
  BY_LEASES,  /* those leased through the table, which must not change while layers are queued */
  BY_KERNEL   /* no engines: a thread for each usable core, wherever the kernel puts it */
};

struct layer {
  struct tiles tiles;
  int64_t deadline_ns;
  double work, remaining_work; /* as in struct layer_request */
  /* Set it only if the very next command on the stream is another layer. */
  bool keep_engines;
  /* Unless NULL, it is revoked if the layer fails, so that no rank uses a result that was never
   * computed. */
  mcclComm_t comm;
};

struct tenant {
  mcclStream_t stream;
  /* The rest is private. */
  enum placement placement;
  struct thread_pool *pool;
  struct runtime runtime;
  struct command *commands; /* launched since the last synchronize */
  mcclResult_t failure;
  char failure_text[ERROR_BYTES];
};

/* `table` is joined, and outlives the tenant. A layer waits up to `timeout_ns` for an engine. */
mcclResult_t tenant_start(struct tenant *tenant, struct table *table, enum placement placement,
                          int64_t timeout_ns);
void tenant_stop(struct tenant *tenant);

/* Queues a copy of `layer`. Once a layer has failed, those behind it are skipped until
 * tenant_synchronize has reported that.  */
mcclResult_t tenant_launch(struct tenant *tenant, const struct layer *layer);
mcclResult_t tenant_synchronize(struct tenant *tenant);

#endif
