/* A rank's agreements, carried over its control connections. Unless a function says otherwise, only
 * the control thread calls it. */
#ifndef MCCL_CONTROL_CONSENSUS_SERVICE_H
#define MCCL_CONTROL_CONSENSUS_SERVICE_H

#include "mccl/control/consensus.h"
#include "mccl/control/peers.h"

struct consensus_service;

/* NULL without memory. These two run while the control thread does not; the close accepts NULL. */
struct consensus_service *consensus_service_open(struct loop *loop, struct peers *peers, int rank,
                                                 int ranks);
void consensus_service_close(struct consensus_service *council);

void consensus_service_receive(struct consensus_service *council, int from,
                               const struct consensus_message *position);
void consensus_service_note_gone(struct consensus_service *council, int rank);
/* Due before every turn of the loop. Returns that turn's deadline. */
uint64_t consensus_service_serve(struct consensus_service *council);
/* Ends the calls that wait, and refuses new ones. */
void consensus_service_adjourn(struct consensus_service *council);

/* For other threads: see control_agree and control_first_gone. */
mcclResult_t consensus_service_agree(struct consensus_service *council,
                                     const struct consensus_group *group, const struct vote *motion,
                                     uint64_t timeout_ns, struct waiting_hook waiting,
                                     struct decision *decision);
int consensus_service_first_gone(struct consensus_service *council, const struct rank_set *among);

#endif
