/* A process's control connections. Here a rank is a process's number in its context. It can connect
 * to any rank. Each rank listens with a key of its own, so reaching the wrong rank fails as if none
 * were there. It belongs to a loop. */
#ifndef MCCL_CONTROL_PEERS_H
#define MCCL_CONTROL_PEERS_H

#include "mccl/bootstrap/bootstrap.h"
#include "mccl/oob/connector.h"

enum peer_state {
  PEER_IDLE, /* also after an attempt that got no answer, and after a hang-up */
  PEER_CONNECTING,
  PEER_CONNECTED,
  /* The rest are gone for good. */
  PEER_ABSENT, /* nothing listens at its address: it has died or left */
  PEER_LEFT,   /* it said goodbye */
  PEER_DEAD    /* a connection ended without a goodbye */
};

/* They run from the loop, and may call anything here but peers_close. */
struct peers_handlers {
  void *context;
  void (*on_change)(void *context, int rank); /* of its state */
  void (*on_message)(void *context, int rank, const struct message *message);
};

struct peers;

/* Starts to listen, and writes this rank's encoded control address. */
mcclResult_t peers_open(struct loop *loop, const struct membership *membership,
                        const struct settings *settings, const struct peers_handlers *handlers,
                        uint8_t address[CONTROL_ADDRESS_BYTES], struct peers **peers);
/* Takes ownership of all ranks' encoded addresses, which are from malloc. Call it before the loop's
 * first turn. */
mcclResult_t peers_take_addresses(struct peers *peers, uint8_t *addresses);
/* Accepts NULL. */
void peers_close(struct peers *peers);

struct control_address peers_address(const struct peers *peers, int rank);
enum peer_state peers_state(const struct peers *peers, int rank);
bool peers_is_gone(const struct peers *peers, int rank);
/* The first counts how often any rank has been found to be gone. The second gives the value of that
 * count when `rank` was last found to be gone, which puts departures in order. */
unsigned peers_departures(const struct peers *peers);
unsigned peers_departure_order(const struct peers *peers, int rank);
/* The groups that a rank is known to have closed, by its own ids for them. The caller may add to
 * the set. */
struct range_set *peers_closed_groups(struct peers *peers, int rank);
/* A number that is never 0, and that changes at each hang-up. A message that was sent before a
 * hang-up still arrives, but the reply to it may be lost. */
uint8_t peers_epoch(const struct peers *peers, int rank);
/* Why the latest attempt to connect has not succeeded. */
struct connector_failure peers_connect_failure(const struct peers *peers, int rank);

/* Starts to connect, if the rank is idle and no attempt has failed within this pause. */
#define PEERS_RECONNECT_PAUSE_NS UINT64_C(500000000)
void peers_connect(struct peers *peers, int rank);
/* Sends to a connected rank. For any other, the message is dropped. */
void peers_send(struct peers *peers, int rank, const struct message *message);
/* Sends on every connection, so that no goodbye can overtake the message. */
void peers_broadcast(struct peers *peers, const struct message *message);
/* Records a death that another rank reported. No handler runs. */
void peers_mark_dead(struct peers *peers, int rank);

/* If this rank has more than a few connections, hangs up those that have carried a question or a
 * failure, and no consensus. Otherwise a rank for which all others wait would need a descriptor for
 * each of them. The connections to its two neighbours stay. */
void peers_trim(struct peers *peers, int previous, int next);

/* Stops listening and connecting, and says goodbye. No handler runs afterwards. */
void peers_say_goodbye(struct peers *peers);
/* Whether every goodbye has arrived. */
bool peers_are_closed(const struct peers *peers);

#endif
