/* Runs a rank's consensus instances over its control connections. Unless a function says otherwise,
 * only the control thread calls it. */
#ifndef MCCL_CONTROL_CONSENSUS_SERVICE_H
#define MCCL_CONTROL_CONSENSUS_SERVICE_H

#include "mccl/control/consensus.h"
#include "mccl/control/peers.h"

struct consensus_service;

/* NULL without memory. These two run while the control thread does not; the close accepts NULL. */
struct consensus_service *consensus_service_open(struct loop *loop, struct peers *peers, int rank,
                                                 int ranks);
void consensus_service_close(struct consensus_service *service);

void consensus_service_receive(struct consensus_service *service, int from,
                               const struct consensus_message *message);
void consensus_service_note_gone(struct consensus_service *service, int rank);
/* Call this before every turn of the loop. It returns that turn's deadline. */
uint64_t consensus_service_serve(struct consensus_service *service);
/* Ends the calls that wait, and refuses new ones. */
void consensus_service_stop(struct consensus_service *service);

/* For other threads: see control_agree and control_first_gone. */
mcclResult_t consensus_service_agree(struct consensus_service *service,
                                     const struct consensus_group *group, const struct vote *vote,
                                     uint64_t timeout_ns, struct waiting_hook waiting,
                                     struct decision *decision);
int consensus_service_first_gone(struct consensus_service *service, const struct rank_set *among);

#endif
