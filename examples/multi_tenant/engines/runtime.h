/* Decides, between layers, which engines a tenant holds.
 *
 * There is no scheduler process. Each tenant posts its demand, runs the policy on all that are
 * posted, and acts on its own grant: it releases what it should not have, and claims what is
 * vacant. So an engine changes owner only between its owner's layers. */
#ifndef ENGINES_RUNTIME_H
#define ENGINES_RUNTIME_H

#include "engines/table.h"

/* A tenant counts as stalled, and is left out of the division, once its layer has taken this much
 * longer than estimated. */
#define STALL_NS (50 * MILLISECOND)

struct layer_request {
  int64_t deadline_ns;   /* of the request */
  double layer_work;     /* in any unit, as long as it is always the same */
  double remaining_work; /* of the request, including this layer */
  int widest;            /* the most engines that the layer can use */
  int64_t arrival_ns;    /* of the request; 0 stands for the time of its first layer */
};

/* Start from {.table = a joined table, .timeout_ns = ...}. The table holds no leases. */
struct runtime {
  struct table *table;
  int64_t timeout_ns;
  struct latency latency;
  struct slowdown slowdown;
  int64_t swept_ns;
  struct snapshot snapshot;
  struct engine_set grants[MAX_TENANTS];
};

/* Waits until the table holds the engines for the next layer. It holds none only if stalled tenants
 * have all that it could use: the layer should then run on one thread, which is
 * not pinned. */
mcclResult_t runtime_before_layer(struct runtime *runtime,
                                  const struct layer_request *layer_request);
void runtime_after_layer(struct runtime *runtime, const struct layer_request *layer_request,
                         int64_t start_ns);

/* Gives up all engines. Call it before waiting for anything: a request, or a collective. */
mcclResult_t runtime_release(struct runtime *runtime);

#endif
