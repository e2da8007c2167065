/* What peers.c, which has the connections, shares with peers_state.c. */
#ifndef MCCL_CONTROL_PEERS_PRIVATE_H
#define MCCL_CONTROL_PEERS_PRIVATE_H

#include <sys/queue.h>

#include "mccl/control/peers.h"
#include "mccl/oob/listener.h"

/* Two ranks that connect to each other at the same time have two of these. */
struct control_connection {
  LIST_ENTRY(control_connection) link;
  struct peers *peers;
  struct channel *channel;
  int rank;        /* -1 until its peer hello */
  bool has_served; /* a group's message has arrived on it */
  bool is_stalled; /* the other kernel does not answer on it */
  bool needs_ping, is_confirming;
  /* To hang up, each end sends one MESSAGE_HANG_UP as its last message. */
  bool sent_hang_up, received_hang_up;
};

struct control_peer {
  struct peers *peers;
  enum peer_state state;
  struct connector *connector;
  struct connector_failure failure;
  uint64_t host;
  uint64_t dialled_ns, reconnect_ns;
  bool is_answered, is_out_of_reach, has_failed_to_dial;
  enum dial_answer dial_answer;
  bool was_dialled;         /* an attempt has succeeded at some time */
  bool has_lost_connection; /* one ended without a goodbye, perhaps by the network's fault */
  enum peer_doubt doubt;
  unsigned departure_order, hang_ups;
  struct range_set closed_groups;
  /* Consensus needs ordered messages, and must notice a close, so peers_trim skips this peer. */
  bool is_in_consensus;
  bool is_kept;
  /* All messages take the same connection, so that they keep their order. */
  struct control_connection *send_connection;
};

struct peers {
  struct loop *loop;
  struct peers_handlers handlers;
  int rank, ranks;
  struct secret secret;
  struct port_range ports;
  int server_rank; /* These three are as in the membership. */
  union address server_dialled, server_address;
  struct listener *listener; /* NULL after the goodbye */
  uint8_t *addresses;
  LIST_HEAD(, control_connection) connections;
  int connection_count;
  bool may_trim; /* a connection has served since the last peers_trim */
  bool doubts_resets;
  unsigned departures;
  struct control_peer peer[];
};

/* These are in peers_state.c. Each may run the handlers. */
void peers_set_state(struct peers *peers, int rank, enum peer_state state);
/* Decides what the rank's `failure` says about it. */
void peers_on_dial_failed(struct peers *peers, int rank);
/* The part of peers_check_answers that follows the check of the connections. */
void peers_check_attempt(struct peers *peers, int rank);

#endif
