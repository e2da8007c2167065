/* What ranks say to the meeting point and to each other. Pure functions; any thread may call. */
#ifndef MCCL_OOB_MESSAGES_H
#define MCCL_OOB_MESSAGES_H

#include "crypto/keys.h"
#include "mccl/base/error.h"
#include "mccl/control/consensus.h"
#include "mccl/oob/endpoint.h"

enum {
  MESSAGE_MAX_BYTES = 16000, /* with its frame, one TLS record */
  MESSAGE_MAX_PAYLOAD_BYTES = MESSAGE_MAX_BYTES - 1,
  PART_MAX_BYTES = 1024,
  REPORT_WORDS = 8,
  HOST_NAME_BYTES = 65,
  CARD_BYTES = 2 + HOST_NAME_BYTES + 4 + ENDPOINT_MAX_CODED_BYTES,
};

/* The first byte. So that versions can name each other, a failure keeps its number and layout for
 * ever, and so does a hello up to the end of its process name. */
enum message_type {
  MESSAGE_FAILURE = 1,
  /* With the meeting point. */
  MESSAGE_HELLO,
  MESSAGE_WELCOME,
  MESSAGE_COME_BACK, /* this meeting is over; yours is the next one */
  MESSAGE_PART,      /* of an all-gather */
  MESSAGE_ANSWER,    /* the next piece of all parts */
  /* With both. */
  MESSAGE_GOODBYE,
  /* Between ranks. */
  MESSAGE_GREETING,
  MESSAGE_DEATH,
  MESSAGE_QUESTION,
  MESSAGE_REPORT,
  MESSAGE_POSITION,
};

/* A process, as a user would look for it. */
struct process_name {
  char host[HOST_NAME_BYTES];
  int pid;
};

struct hello {
  int version, rank;
  struct process_name process;
  /* The rest is read only if the version is ours. */
  int ranks, transport, algorithm;
  uint64_t tile_bytes;
  uint64_t patience_ns; /* what is left of the timeout */
  uint64_t timeout_ns;
};

struct welcome {
  struct secret secret;
  bool one_machine;
  int host_rank;       /* a rank in the meeting point's process, or -1 */
  union address route; /* where other hosts reached the meeting point */
};

struct payload {
  const uint8_t *bytes; /* after parsing, it points into the input */
  size_t size;
};

struct message {
  enum message_type type;
  union {
    struct error failure;
    struct hello hello;
    struct welcome welcome;
    struct payload payload; /* part, answer */
    struct consensus_message position;
    int rank; /* greeting: the sender; death: the dead */
    uint64_t report[REPORT_WORDS];
  };
};

/* Returns the size, or 0 if a field is out of range. */
size_t message_encode(const struct message *message, uint8_t bytes[MESSAGE_MAX_BYTES]);
/* False unless the bytes are exactly one message, with every field in range. */
bool message_parse(struct message *message, const void *bytes, size_t size);

/* What each rank tells all others when the control plane starts. */
struct card {
  struct process_name process;
  struct endpoint endpoint;
};

void control_card_encode(const struct card *card, uint8_t bytes[CARD_BYTES]);
bool card_parse(struct card *card, const uint8_t bytes[CARD_BYTES]);

#endif
