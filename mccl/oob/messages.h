/* The messages that ranks exchange with the rendezvous server and with each other. These are pure
 * functions, and any thread may call. */
#ifndef MCCL_OOB_MESSAGES_H
#define MCCL_OOB_MESSAGES_H

#include "crypto/key_exchange.h"
#include "mccl/base/error.h"
#include "mccl/base/range_set.h"
#include "mccl/oob/consensus_message.h"
#include "mccl/oob/endpoint.h"
#include "transport/protocol_version.h"

enum {
  MESSAGE_MAX_BYTES = 16000, /* with its frame, one TLS record */
  MESSAGE_MAX_PAYLOAD_BYTES = MESSAGE_MAX_BYTES - 1,
  PART_MAX_BYTES = 1024,
  REPORT_WORDS = 8,
  HOST_NAME_BYTES = 65,
  CONTROL_ADDRESS_BYTES = 2 + HOST_NAME_BYTES + 4 + ENDPOINT_MAX_CODED_BYTES + sizeof(uint64_t) +
                          sizeof(struct public_key),
};

/* A message's first byte. So that ranks of different versions can report each other's version, a
 * failure never changes its number or layout, nor does a hello up to the end of its process
 * name. */
enum message_type {
  MESSAGE_FAILURE = 1,
  /* Between a rank and the rendezvous server. */
  MESSAGE_HELLO,
  MESSAGE_WELCOME,
  MESSAGE_RETRY,         /* this rendezvous is over, so connect again for the next one */
  MESSAGE_GATHER_PART,   /* one rank's part of an all-gather */
  MESSAGE_GATHER_RESULT, /* the next piece of the all-gather's result */
  /* On both kinds of connection. */
  MESSAGE_GOODBYE,
  /* For start-up's relays: see mccl/bootstrap/relay.h. */
  MESSAGE_REFERRAL,  /* connect to this relay instead */
  MESSAGE_MOVED,     /* the sender has done so, and closes this connection */
  MESSAGE_STAYED,    /* the sender could not, and keeps this connection */
  MESSAGE_FORWARDED, /* to the server, from or about a rank that has moved */
  /* Between processes. */
  MESSAGE_PEER_HELLO, /* also to a relay */
  MESSAGE_DEATH,
  MESSAGE_CLOSED_GROUPS, /* groups that a process has closed, so that its death spares them */
  MESSAGE_HANG_UP,       /* the last message on a connection that is no longer needed */
  MESSAGE_KEEP,          /* the sender depends on this connection, so do not hang up */
  MESSAGE_PING,          /* only for TCP, or a relayed message's receiver, to acknowledge */
  MESSAGE_LIVENESS,
  MESSAGE_RELAYED,
  MESSAGE_SIGNAL, /* between the data planes */
  /* Between the ranks of one group. These start with a group header. */
  MESSAGE_GROUP_FAILURE,
  MESSAGE_GROUP_LEFT, /* the sender has closed the group */
  MESSAGE_GROUP_LOST, /* the sender counts the receiver's host as dead */
  MESSAGE_QUERY,
  MESSAGE_REPORT,
  MESSAGE_CONSENSUS,
};

/* A process, as a user would look for it. */
struct process_name {
  char host[HOST_NAME_BYTES];
  int pid;
};

/* A hello carries the protocol version multiplied by this. Release 0.1 sends 100 in that field, and
 * prints the 200 of protocol version 2 as 0.2.0. */
enum { HELLO_VERSION_UNIT = 100, HELLO_VERSION = PROTOCOL_VERSION * HELLO_VERSION_UNIT };

/* Why a rank comes to a rendezvous: to start a communicator, or on either side of a grow. */
enum role { ROLE_FOUNDER, ROLE_OLD_RANK, ROLE_NEW_RANK };

struct hello {
  int version, rank;
  struct process_name process;
  /* The rest is read only if the version is ours. */
  int ranks, transport, algorithm;
  uint64_t tile_bytes;
  uint64_t remaining_ns; /* what is left of the timeout */
  uint64_t timeout_ns;
  int role;
  bool can_relay;
  struct endpoint relay; /* only if it can */
};

struct referral {
  int rank;
  struct endpoint relay;
};

struct welcome {
  struct secret secret;
  bool one_machine;
  int server_rank;     /* a rank in the server's process, or -1 */
  union address route; /* the address at which other hosts reached the server */
};

struct payload {
  const uint8_t *bytes; /* after parsing, it points into the input */
  size_t size;
};

enum child_event { CHILD_SENT, CHILD_ENDED, CHILD_SILENT };

struct forwarded {
  int rank, event;
  struct payload message; /* that it sent */
};

struct closed_groups {
  int process;
  struct number_range ids; /* that process's own, as in link_group_options */
};

/* An entry below these says how many rounds ago a process was last heard. */
enum { LIVENESS_LONG_AGO = 254, LIVENESS_GONE };

/* See mccl/control/liveness.h. */
struct liveness_message {
  uint32_t round;
  struct payload entries; /* a byte for each process */
};

/* See mccl/control/router.h. */
struct relayed_message {
  int origin, destination;
  uint64_t serial;       /* counts all that the origin has transmitted, from 1 */
  uint32_t sequence;     /* counts the pair's messages from 1; 0 if this one is not resent */
  uint32_t acknowledged; /* the last sequence number that the origin has received */
  struct payload sealed; /* a message or nothing, and the tag */
};

struct group_header {
  uint64_t id;
  int from, to; /* ranks in the group */
};

struct message {
  enum message_type type;
  union {
    struct error failure;
    struct hello hello;
    struct welcome welcome;
    struct referral referral;
    struct forwarded forwarded;
    struct payload payload; /* of a signal, or of an all-gather's part or result */
    struct consensus_message consensus;
    struct closed_groups closed;
    struct liveness_message liveness;
    struct relayed_message relayed;
    int rank; /* of a peer hello, the sender; of a death, the dead rank */
    uint64_t report[REPORT_WORDS];
  };
  struct group_header group;
};

static inline bool message_is_for_group(const struct message *message) {
  return message->type >= MESSAGE_GROUP_FAILURE;
}

/* Returns the size, or 0 if a field is out of range. */
size_t message_encode(const struct message *message, uint8_t bytes[MESSAGE_MAX_BYTES]);
/* False unless the bytes are exactly one message, with every field in range. */
bool message_parse(struct message *message, const void *bytes, size_t size);

/* What each rank tells all others when the control plane starts. */
struct control_address {
  struct process_name process;
  struct endpoint endpoint;
  uint64_t host;         /* the same for processes that share a network namespace */
  struct public_key key; /* for relayed messages; zero on one machine */
};

void control_address_encode(const struct control_address *address,
                            uint8_t bytes[CONTROL_ADDRESS_BYTES]);
bool control_address_parse(struct control_address *address,
                           const uint8_t bytes[CONTROL_ADDRESS_BYTES]);

#endif
