/* Messages over TLS on a stream socket. Each is framed by a 16-bit length. The server's first frame
 * is empty. It tells the client that it was accepted, and will not be dropped as a stray
 * connection.
 *
 * A channel belongs to a loop, and follows the rules in loop.h. Handlers run only from the loop. */
#ifndef MCCL_OOB_CHANNEL_H
#define MCCL_OOB_CHANNEL_H

#include "crypto/handshake.h"
#include "mccl/oob/loop.h"
#include "mccl/oob/messages.h"
#include "transport/ports/tcp/tcp_preface.h"

/* Why a channel ended: one of these, which follow the states of its handshake, or else an errno. */
enum {
  CHANNEL_CLOSED = 0,
  CHANNEL_WRONG_KEY = -1,
  CHANNEL_JUNK = -2,
  CHANNEL_OTHER_JOB = -3,
  CHANNEL_NO_JOBS = -4,
};

struct channel;

/* All but on_end may be NULL. */
struct channel_handlers {
  void (*on_open)(void *context, struct channel *channel); /* both ends hold the key */
  void (*on_message)(void *context, const struct message *message);
  void (*on_drained)(void *context);      /* all queued output has been sent */
  void (*on_end)(void *context, int why); /* the channel is closed already */
  /* The client is a TCP port, and not a TLS client. The socket is closed after this returns, and
   * no other handler runs. */
  void (*on_stream)(void *context, int socket, const uint8_t preface[TCP_PREFACE_BYTES]);
};

/* Takes ownership of the socket, even if it fails and returns NULL. */
struct channel *channel_open(struct loop *loop, int socket, enum handshake_role role,
                             const struct secret *key, const struct job_id *job,
                             const struct channel_handlers *handlers, void *context);
void channel_set_handlers(struct channel *channel, const struct channel_handlers *handlers,
                          void *context);

/* Queues a message on an open channel. A failure shows later, as the channel's end. */
void channel_send(struct channel *channel, const struct message *message);
bool channel_has_backlog(const struct channel *channel);

/* Starts a graceful close: later sends and incoming messages are ignored, and the channel ends once
 * the peer has received all that was sent. */
void channel_finish(struct channel *channel);
/* Frees it now; no handler runs any more. Accepts NULL. */
void channel_close(struct channel *channel);

/* Whether any byte has been sent. For a client this means that TCP has connected, and for a server
 * that the client's first TLS message was valid. */
bool channel_has_sent(const struct channel *channel);
/* See tcp_watch.h. Both are true of a Unix socket. */
bool channel_is_answered(struct channel *channel);
bool channel_is_acknowledged(const struct channel *channel);
/* It is 0 for a Unix socket. */
uint64_t channel_round_trip_ns(const struct channel *channel);
/* Whether the client presented a job's id. */
bool channel_has_job(const struct channel *channel);
/* The IP addresses of the two ends; AF_UNSPEC for a Unix socket. */
const union address *channel_own_address(const struct channel *channel);
union address channel_peer_address(const struct channel *channel);

#endif
