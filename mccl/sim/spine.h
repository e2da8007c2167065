/* The second tier of a rail's switches. Each leaf switch has cables to the spine, of which a
 * datagram takes the one that the hash of its flow picks, as with ECMP. */
#ifndef MCCL_SIM_SPINE_H
#define MCCL_SIM_SPINE_H

#include "mccl/sim/datagram.h"
#include "mccl/sim/events.h"

struct spine_plan {
  int hosts_per_leaf;      /* 0 if one switch reaches all hosts */
  double oversubscription; /* the rate of a leaf's hosts over that of its cables to the spine */
};

struct spine;

/* Returns NULL if the hosts need no second tier. Free it with `free`. */
struct spine *spine_create(struct spine_plan plan, int hosts, unsigned rails);

/* Takes a datagram at its sender's leaf, and passes it to `on_leaf` at its receiver's. It may drop
 * it from a full queue. `spine` may be NULL. */
void spine_forward(struct spine *spine, struct datagram *datagram, event_fn on_leaf);

#endif
