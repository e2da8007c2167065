/* Consensus on which ranks of a group have failed, while more of them may fail. It has no socket,
 * clock or thread. One thread at a time may use an instance.
 *
 * Each call by the members is a round, and each round is Paxos with all live ranks as its quorum. A
 * coordinator collects everyone's vote, proposes a decision, and decides once all have accepted it.
 * If it dies, the next coordinator must propose whatever was accepted, so no two ranks decide
 * differently. A death is known for certain, but silence is not: ranks that are cut off from each
 * other for the whole timeout each list the other side as late, or sooner as gone if they
 * count its hosts as dead. Sides that have decided differently stay apart when the network heals,
 * and majority.h lets only one of them go on.
 *
 * There is one message, which holds a rank's whole state. So only the latest one matters, their
 * order does not, and a rank that has fallen behind catches up from any message. */
#ifndef MCCL_CONTROL_CONSENSUS_H
#define MCCL_CONTROL_CONSENSUS_H

#include "mccl/oob/consensus_message.h"

/* The ranks that need this rank's latest message. The sender clears each one once it has sent
 * it. */
struct pending_sends {
  struct rank_set required;
  struct rank_set if_connected; /* sent only if a connection exists already */
};

struct consensus;

/* NULL without memory. */
struct consensus *consensus_new(const struct consensus_group *group, int rank, int ranks);
void consensus_free(struct consensus *consensus);
bool consensus_is_for(const struct consensus *consensus, const struct consensus_group *group);

/* Enters a round with this vote. Does nothing while an earlier call's decision has not been
 * collected. */
void consensus_call(struct consensus *consensus, const struct vote *vote, uint64_t deadline_ns);
/* Takes the call's decision, if there is one yet. It may list this rank itself. */
bool consensus_collect(struct consensus *consensus, struct decision *decision);

/* Asks that the next decision list these ranks as gone, even if they call. */
void consensus_exclude(struct consensus *consensus, const struct rank_set *unreachable);
/* The last message to this rank may have been lost. */
void consensus_resend(struct consensus *consensus, int rank);

/* `from` is a member. */
void consensus_receive(struct consensus *consensus, int from,
                       const struct consensus_message *message, uint64_t now_ns);
/* Call this after consensus_call or consensus_receive, when `gone` has grown, and at the time that
 * it returns. */
uint64_t consensus_advance(struct consensus *consensus, const struct rank_set *gone,
                           uint64_t now_ns);

struct pending_sends *consensus_pending_sends(struct consensus *consensus);
const struct consensus_message *consensus_current_message(struct consensus *consensus,
                                                          uint64_t now_ns);

#endif
