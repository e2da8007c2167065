/* A rank's agreements, carried over its control connections. Unless a function says otherwise, only
 * the control thread calls it. */
#ifndef MCCL_BOOTSTRAP_COUNCIL_H
#define MCCL_BOOTSTRAP_COUNCIL_H

#include "mccl/bootstrap/agreement.h"
#include "mccl/bootstrap/peers.h"

struct council;

/* NULL without memory. These two run while the control thread does not; the close accepts NULL. */
struct council *council_open(struct loop *loop, struct peers *peers, int rank, int ranks);
void council_close(struct council *council);

void council_receive(struct council *council, int from, const struct position *position);
void council_note_gone(struct council *council, int rank);
/* Due before every turn of the loop. Returns that turn's deadline. */
uint64_t council_serve(struct council *council);
/* Ends the calls that wait, and refuses new ones. */
void council_adjourn(struct council *council);

/* For other threads: see control_agree and control_first_gone. */
mcclResult_t council_agree(struct council *council, const struct agreement_group *group,
                           const struct motion *motion, uint64_t timeout_ns,
                           struct waiting_hook waiting, struct verdict *verdict);
int council_first_gone(struct council *council, const struct rank_set *among);

#endif
