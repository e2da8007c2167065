/* Decides, between layers, which engines a tenant holds.
 *
 * There is no scheduler process. Each tenant posts its demand, runs the policy on all that are
 * posted, and acts on its own grant: it releases what it should not have, and claims what is
 * vacant. So engines move only between their holder's layers. */
#ifndef ENGINES_RUNTIME_H
#define ENGINES_RUNTIME_H

#include "engines/table.h"

/* A tenant that has been silent for this much longer than its layer should take is passed over. */
#define SILENCE_NS (50 * MILLISECOND)

struct outlook {
  int64_t deadline_ns;   /* of the request */
  double layer_work;     /* in any unit that the tenant keeps to */
  double remaining_work; /* of the request, with this layer */
  int widest;            /* the most engines that the layer can use */
};

/* Start from {.table = a joined table, .timeout_ns = ...}. The table holds no leases. */
struct runtime {
  struct table *table;
  int64_t timeout_ns;
  struct latency latency;
  int64_t swept_ns;
  struct survey survey;
  struct engine_set grants[MAX_TENANTS];
};

/* Waits until the table holds the engines for the next layer. It holds none only if stalled tenants
 * have all that it could use: the layer should then run on one thread, wherever the kernel likes.
 */
mcclResult_t runtime_before_layer(struct runtime *runtime, const struct outlook *outlook);
void runtime_after_layer(struct runtime *runtime, double layer_work, int64_t took_ns);

/* Gives up all engines. Call it before waiting for anything: a request, or a collective. */
mcclResult_t runtime_rest(struct runtime *runtime);

#endif
