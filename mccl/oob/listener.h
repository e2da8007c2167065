/* Accepts connections at an endpoint, and passes on those whose TLS handshake proves that they hold
 * the key. Unfinished handshakes are limited in number and in time, and the oldest is dropped to
 * make room for a new one. It belongs to a loop. */
#ifndef MCCL_OOB_LISTENER_H
#define MCCL_OOB_LISTENER_H

#include "mccl/oob/channel.h"

enum { LISTENER_MAX_STRAYS = 64 };

struct listener_options {
  struct secret key;
  struct job_id job;
  bool everywhere;            /* TCP on all of this host's addresses, not only on the endpoint's */
  struct port_range ports;    /* to choose from, if the endpoint has no port yet */
  int later_ports;            /* otherwise, how many after its port to try if that is taken */
  bool tcp_is_optional;       /* a failure to listen on TCP is no error */
  const uint8_t *second_name; /* of another Unix socket to listen on if it is free; may be NULL */
  void *context;
  /* Passes ownership of an open channel. Either callback may close the listener. */
  void (*on_channel)(void *context, struct channel *channel);
  /* May be NULL. Returns whether it has accepted a data stream, for which it copies the socket. */
  bool (*on_stream)(void *context, int socket, const uint8_t preface[TCP_PREFACE_BYTES]);
  void (*on_no_descriptors)(void *context); /* may be NULL; the listener tries again by itself */
  /* May be NULL. While it returns true, new connections are accepted only slowly, and wait in the
   * kernel's queue. `handshakes` counts the unfinished ones whose first message was valid. */
  bool (*is_busy)(void *context, int handshakes);
};

struct listener_counters {
  unsigned wrong_keys; /* handshakes refused for their key */
  unsigned other_jobs; /* and for their job */
  unsigned strays;     /* connections dropped for any other reason */
};

struct listener;

/* Writes the port back. `taken` says whether a failure was that the name (mcclInvalidUsage) or the
 * ports (mcclSystemError) are in use. */
mcclResult_t listener_open(struct loop *loop, struct endpoint *endpoint,
                           const struct listener_options *options, struct listener **listener,
                           bool *taken);
/* Accepts NULL. */
void listener_close(struct listener *listener);

/* Leaves room for this many handshakes at once, besides the strays. */
void listener_expect(struct listener *listener, int peers);
struct listener_counters listener_counters(const struct listener *listener);

/* Raises "cannot ACTION: ..." unless the process has descriptors to make one connection and accept
 * another. Without them a listener accepts nothing, and no rank would learn why start-up stalls. */
mcclResult_t listener_check_room(const char *action);

#endif
