/* A process's control connections. Here a rank is a process's number in its context. It can connect
 * to any rank. Each rank listens with a key of its own, so reaching the wrong rank fails as if none
 * were there. It belongs to a loop. */
#ifndef MCCL_CONTROL_PEERS_H
#define MCCL_CONTROL_PEERS_H

#include "mccl/bootstrap/bootstrap.h"
#include "mccl/oob/connector.h"

enum peer_state {
  PEER_IDLE, /* also after a failed attempt, after a hang-up, and while no connection is answered */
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
  void (*on_change)(void *context, int rank); /* of its state, or of its being out of reach */
  /* Its kernel answered until now, and has stopped. */
  void (*on_silence)(void *context, int rank);
  void (*on_message)(void *context, int rank, const struct message *message);
  bool (*on_stream)(void *context, int socket, const uint8_t preface[TCP_PREFACE_BYTES]);
};

struct peers;

/* Starts to listen, and writes this rank's control address, but for its key. */
mcclResult_t peers_open(struct loop *loop, const struct membership *membership,
                        const struct settings *settings, const struct peers_handlers *handlers,
                        struct control_address *own, struct peers **peers);
/* Takes ownership of all ranks' encoded addresses, which are from malloc. Call it before the loop's
 * first turn. */
mcclResult_t peers_take_addresses(struct peers *peers, uint8_t *addresses);
/* Accepts NULL. */
void peers_close(struct peers *peers);

struct control_address peers_address(const struct peers *peers, int rank);
enum peer_state peers_state(const struct peers *peers, int rank);
bool peers_is_gone(const struct peers *peers, int rank);
/* As in its control address. Any thread may call. */
uint64_t peers_host(const struct peers *peers, int rank);
static inline bool peers_share_host(const struct peers *peers, int a, int b) {
  return peers_host(peers, a) == peers_host(peers, b);
}

/* Finds the connections and attempts that are not answered. Call it several times a second. */
void peers_check_answers(struct peers *peers);
/* Whether its kernel answered at that check, even if the process is stopped. */
bool peers_is_answered(const struct peers *peers, int rank);
/* Whether it is on another host, and neither connections nor attempts get an answer from there. */
bool peers_is_out_of_reach(const struct peers *peers, int rank);
/* Whether it accepts attempts to connect, as far as is known. */
enum dial_answer { DIAL_PENDING, DIAL_NO, DIAL_YES };
enum dial_answer peers_answer_to_dials(const struct peers *peers, int rank);
/* Whether the latest attempt that has ended failed. */
bool peers_has_failed_to_dial(const struct peers *peers, int rank);

/* A NAT or a firewall can forge these signs, so they count only if nobody hears from the rank. */
enum peer_doubt {
  DOUBT_NONE,
  DOUBT_REFUSED, /* at an address that this rank has never reached */
  DOUBT_RESET,
};
enum peer_doubt peers_doubt(const struct peers *peers, int rank);
void peers_end_doubt(struct peers *peers, int rank);
/* From now on, the reset of a connection is only a doubt: a NAT may have lost its mapping. */
void peers_doubt_resets(struct peers *peers);

/* The first counts how often any rank has been found to be gone. The second gives the value of that
 * count when `rank` was last found to be gone, which puts departures in order. */
unsigned peers_departures(const struct peers *peers);
unsigned peers_departure_order(const struct peers *peers, int rank);
/* The groups that a rank is known to have closed, by its own ids for them. The caller may add to
 * the set. */
struct range_set *peers_closed_groups(struct peers *peers, int rank);
/* A number that is never 0, and that changes at each hang-up and whenever a connection stops
 * being answered. A message that was sent before that, or the reply to it, may not arrive. */
uint8_t peers_epoch(const struct peers *peers, int rank);
/* Why the latest attempt to connect has not succeeded. */
struct connector_failure peers_connect_failure(const struct peers *peers, int rank);

/* Starts to connect, if the rank is idle and no attempt has failed within this pause. */
#define PEERS_RECONNECT_PAUSE_NS UINT64_C(500000000)
void peers_connect(struct peers *peers, int rank);
/* The same, but also if there are only connections that the other rank has made. */
void peers_dial(struct peers *peers, int rank);
/* Sends to a connected rank. For any other, the message is dropped. */
void peers_send(struct peers *peers, int rank, const struct message *message);
/* Sends on every connection, so that no goodbye can overtake the message. */
void peers_broadcast(struct peers *peers, const struct message *message);
/* These are for messages that will be repeated. They skip a rank that does not read. */
void peers_offer(struct peers *peers, int rank, const struct message *message);
void peers_offer_to_all(struct peers *peers, int except, const struct message *message);
/* Records PEER_DEAD or PEER_ABSENT, as others have shown. No handler runs. */
void peers_mark_gone(struct peers *peers, int rank, enum peer_state state);

/* Keeps both ends from trimming the connection to this rank. */
void peers_keep(struct peers *peers, int rank);

/* If this rank has more than a few connections, hangs up those that have carried a question or a
 * failure, and no consensus. Otherwise a rank for which all others wait would need a descriptor for
 * each of them. The connections to its two neighbours stay. */
void peers_trim(struct peers *peers, int previous, int next);

/* TCP backs off during an outage, so a goodbye on a stalled connection could wait for many seconds.
 * This dials at once each rank that has only such connections. */
void peers_redial_stalled(struct peers *peers);
/* Whether an attempt to connect to such a rank is under way. With `only_answered`, it counts
 * only once that rank's kernel has accepted it. */
bool peers_are_redialling(const struct peers *peers, bool only_answered);

/* Stops listening and connecting, and says goodbye. No handler runs afterwards. */
void peers_say_goodbye(struct peers *peers);
/* Whether every goodbye has arrived, but for those on connections that are not answered. */
bool peers_are_closed(const struct peers *peers);
/* Whether TCP may still have to resend a goodbye on a connection that is not stalled. */
bool peers_have_unacknowledged(const struct peers *peers);

#endif
