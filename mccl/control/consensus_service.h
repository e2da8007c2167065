/* Runs one group's consensus instances, for the control thread and for the threads that wait for a
 * decision. Any thread may call. */
#ifndef MCCL_CONTROL_CONSENSUS_SERVICE_H
#define MCCL_CONTROL_CONSENSUS_SERVICE_H

#include "mccl/bootstrap/bootstrap.h"
#include "mccl/control/consensus.h"

struct consensus_service;

/* NULL without memory. The close accepts NULL. */
struct consensus_service *consensus_service_open(int rank, int ranks);
void consensus_service_close(struct consensus_service *service);

/* Returns false if the message must be offered again later. */
typedef bool consensus_sender(void *context, int rank, const struct consensus_message *message,
                              bool may_connect);

void consensus_service_receive(struct consensus_service *service, int from,
                               const struct consensus_message *message);
void consensus_service_note_gone(struct consensus_service *service, int rank);
/* These do the same for every instance. The first also holds for later ones. */
void consensus_service_exclude(struct consensus_service *service,
                               const struct rank_set *unreachable);
void consensus_service_resend(struct consensus_service *service, int rank);
/* Call this after a call, a message or a departure, and by `due_ns`, which it brings forward.
 * Returns whether a message is still unsent. */
bool consensus_service_serve(struct consensus_service *service, consensus_sender *send,
                             void *context, uint64_t *due_ns);
/* Ends the calls that wait, and refuses new ones. */
void consensus_service_stop(struct consensus_service *service);
/* Whether this rank has called, or has been sent a message. */
bool consensus_service_was_used(struct consensus_service *service);

/* The two halves of control_agree. The first returns NULL without memory. */
struct consensus *consensus_service_call(struct consensus_service *service,
                                         const struct consensus_group *group,
                                         const struct vote *vote, uint64_t timeout_ns);
mcclResult_t consensus_service_await(struct consensus_service *service, struct consensus *consensus,
                                     struct waiting_hook waiting, struct decision *decision);
int consensus_service_first_gone(struct consensus_service *service, const struct rank_set *among);

#endif
