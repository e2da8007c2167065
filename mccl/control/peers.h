/* A rank's control connections. Any rank can be dialled, with a key that is its own, so reaching
 * the wrong one fails like reaching nobody. It lives on a loop. */
#ifndef MCCL_CONTROL_PEERS_H
#define MCCL_CONTROL_PEERS_H

#include "mccl/bootstrap/bootstrap.h"
#include "mccl/oob/connector.h"

enum peer_state {
  PEER_IDLE, /* also after a dial that nothing answered */
  PEER_DIALLING,
  PEER_CONNECTED,
  /* The rest are gone for good. */
  PEER_ABSENT, /* nothing listens at its address: it has died or left */
  PEER_LEFT,   /* it said goodbye */
  PEER_DEAD    /* a connection ended without that */
};

/* They run from the loop, and may call anything here but peers_close. */
struct peers_handlers {
  void *context;
  void (*on_change)(void *context, int rank); /* of its state */
  void (*on_message)(void *context, int rank, const struct message *message);
};

struct peers;

/* Starts to listen, and writes this rank's card. */
mcclResult_t peers_open(struct loop *loop, const struct membership *membership,
                        const struct settings *settings, const struct peers_handlers *handlers,
                        uint8_t card[CARD_BYTES], struct peers **peers);
/* Takes all ranks' cards, which are from malloc. Must come before the loop's first turn. */
mcclResult_t peers_take_cards(struct peers *peers, uint8_t *cards);
/* Accepts NULL. */
void peers_close(struct peers *peers);

struct card peers_card(const struct peers *peers, int rank);
enum peer_state peers_state(const struct peers *peers, int rank);
bool peers_is_gone(const struct peers *peers, int rank);
/* Why the latest dial has not got through. */
struct connector_failure peers_dial_failure(const struct peers *peers, int rank);

/* Dials, if the rank is idle and no dial to it has failed within the pause. */
#define PEERS_REDIAL_PAUSE_NS UINT64_C(500000000)
void peers_connect(struct peers *peers, int rank);
/* To a rank that is connected; nothing is kept for later. */
void peers_send(struct peers *peers, int rank, const struct message *message);
/* On every connection, so that no goodbye can overtake it. */
void peers_broadcast(struct peers *peers, const struct message *message);
/* Takes another rank's word for it, and runs no handler. */
void peers_mark_dead(struct peers *peers, int rank);

/* Stops listening and dialling, and runs no handler any more. */
void peers_say_goodbye(struct peers *peers);
/* Whether every goodbye has arrived. */
bool peers_have_parted(const struct peers *peers);

#endif
