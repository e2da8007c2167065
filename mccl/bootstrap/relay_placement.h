/* Gives each rank of a large job its place among the relays (relay.h). It does no I/O. `seen_at` is
 * the rank's address as the rendezvous server sees it. */
#ifndef MCCL_BOOTSTRAP_RELAY_PLACEMENT_H
#define MCCL_BOOTSTRAP_RELAY_PLACEMENT_H

#include "mccl/bootstrap/roster.h"

/* For a rank that has just joined. Returns false if it stays with the server. Otherwise it counts
 * as moving, and must be sent the referral. */
bool relay_placement_begin(struct roster *roster, int rank, const union address *seen_at,
                           struct referral *referral);
/* The rank has answered its referral. */
void relay_placement_end(struct roster *roster, int rank, const union address *seen_at,
                         bool has_moved);

#endif
