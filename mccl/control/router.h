/* Gets a message to any process: directly where there is a connection, and otherwise through other
 * processes. Here a rank is a process's number in its context. Only the control thread calls.
 *
 * Once a pair has needed a relay, all its messages are numbered, acknowledged and resent, so they
 * arrive once and in order over any chain of connections. A relay passes a message to its
 * destination if it can, and otherwise to all its neighbours. It cannot read the message, which may
 * hold the id of a communicator from which the relay is excluded. */
#ifndef MCCL_CONTROL_ROUTER_H
#define MCCL_CONTROL_ROUTER_H

#include "mccl/control/liveness.h"
#include "mccl/control/peers.h"

struct router;

/* Writes this rank's public key, for its control address. Relayed messages for this rank go to
 * `handlers->on_message`. NULL without memory. The close accepts NULL. */
struct router *router_open(struct peers *peers, const struct liveness *liveness,
                           const struct membership *membership,
                           const struct peers_handlers *handlers, struct public_key *own_key);
void router_close(struct router *router);

/* Whether a message to this rank would be sent. */
bool router_has_route(const struct router *router, int rank);
/* Starts to connect if need be, and turns to relays once that gets no answer. Returns whether there
 * is a route. If not, call again when a peer's state has changed. */
bool router_connect(struct router *router, int rank);
/* Without a route, the message is dropped. */
void router_send(struct router *router, int rank, const struct message *message);
/* The same, for a message that its sender repeats. It may be lost, or overtake others. */
void router_offer(struct router *router, int rank, const struct message *message);

/* Handles a message that the neighbour `from` has passed on. */
void router_receive(struct router *router, int from, const struct relayed_message *message);
/* Resends what is due. Call it a few times a second. */
void router_resend(struct router *router);
/* There is a new connection to this rank, so what waits for it is resent now. */
void router_note_connection(struct router *router, int rank);

/* Whether a relayed message or acknowledgement has come from this rank. */
bool router_has_heard(const struct router *router, int rank);
/* Whether every relayed message has been acknowledged. */
bool router_is_settled(const struct router *router);

#endif
