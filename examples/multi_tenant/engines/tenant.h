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
  /* Set it only if the very next command on the stream is another layer, or if tenant_wait
   * follows. */
  bool keep_engines;
  /* Unless NULL, it is revoked if the layer fails, so that no rank uses a result that was never
   * computed. */
  mcclComm_t comm;
  int64_t arrival_ns; /* as in struct layer_request */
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
 * tenant_synchronize or tenant_wait has reported that. */
mcclResult_t tenant_launch(struct tenant *tenant, const struct layer *layer);
/* Waits for the stream, and releases the engines that the last layer kept. */
mcclResult_t tenant_synchronize(struct tenant *tenant);
/* The same, but those engines stay with the tenant, so the caller has a core on which to take the
 * answer at once. It must soon launch a layer or call tenant_synchronize. */
mcclResult_t tenant_wait(struct tenant *tenant);

#endif
