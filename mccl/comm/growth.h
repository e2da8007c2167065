/* What a communicator keeps between the calls that grow it. Any thread may call. */
#ifndef MCCL_COMM_GROWTH_H
#define MCCL_COMM_GROWTH_H

#include <pthread.h>

#include "mccl/base/error.h"
#include "mccl/oob/endpoint.h"

struct growth {
  pthread_mutex_t lock;
  /* Of the latest id that this rank has made. ID_REFUSED: it was passed with an impossible size, so
   * the program may pass it again or make another. */
  enum { ID_NONE, ID_UNUSED, ID_REFUSED } id_state;
  struct endpoint server;

  /* How many votes have listed a rank as late, which is the same on all ranks. It needs no lock. */
  int late_votes;
};

/* Starts the rendezvous server for a grow from `ranks` ranks, unless an unused id is still valid.
 * `route` is the context's. */
mcclResult_t growth_make_id(struct growth *growth, int ranks, const union address *route,
                            uint64_t timeout_ns, mcclUniqueId *id);

/* Ends this rank's id, if it has one. Ranks that wait at its rendezvous get the error. */
void growth_withdraw_id(struct growth *growth, const struct error *why);
/* Leaves this rank's id valid, but lets growth_make_id replace it. */
void growth_refuse_id(struct growth *growth);

#endif
