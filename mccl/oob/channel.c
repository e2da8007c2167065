#include "mccl/oob/channel.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "mccl/oob/tcp_watch.h"
#include "transport/os/fork_guard.h"
#include "transport/os/socket_option.h"

enum {
  FRAME_HEADER_BYTES = 2,
  READS_PER_TURN = 8,         /* so that one peer cannot keep the others waiting */
  MAX_HANDSHAKE_BYTES = 8192, /* A handshake without certificates needs far less. */
};

struct channel {
  struct poller *poller; /* NULL once closed */
  int socket;
  union address own_address;
  struct tcp_watch watch;
  enum handshake_role role;
  struct handshake *tls;
  const struct channel_handlers *handlers;
  void *context;

  bool open, has_sent, backlog, finishing;
  bool had_backlog; /* since on_drained was last called; any later send may have cleared it */
  bool awaits_preface;
  bool in_turn; /* on_ready is running, and frees the channel if it is closed meanwhile */
  int send_errno;
  size_t handshake_bytes;

  uint8_t header[FRAME_HEADER_BYTES];
  uint8_t *body;
  size_t frame_bytes; /* received so far, header included */
};

static void destroy(struct channel *channel) {
  if (!fork_guard_is_exiting()) handshake_free(channel->tls);
  free(channel->body);
  free(channel);
}

void channel_close(struct channel *channel) {
  if (!channel) return;
  poller_close(channel->poller);
  channel->poller = NULL;
  if (!channel->in_turn) destroy(channel);
}

static void end(struct channel *channel, int why) {
  if (!channel->poller) return;
  poller_close(channel->poller);
  channel->poller = NULL;
  channel->handlers->on_end(channel->context, why);
}

/* Sends what the socket takes. After a send error the output is dropped, but the channel stays open
 * so that what the peer sent earlier can still be read. */
static void flush(struct channel *channel) {
  const void *bytes;
  size_t size;
  while ((size = handshake_output(channel->tls, &bytes)) > 0) {
    ssize_t sent = send(channel->socket, bytes, size, MSG_NOSIGNAL);
    if (sent < 0 && (errno == EAGAIN || errno == EINTR)) break;
    if (sent < 0 && !channel->send_errno) channel->send_errno = errno;
    channel->has_sent |= sent > 0;
    handshake_output_sent(channel->tls, sent < 0 ? size : (size_t)sent);
  }
  channel->backlog = size > 0;
  channel->had_backlog |= channel->backlog;
  /* A finishing channel on a Unix socket ends in on_ready, so ask for one more call of it. */
  bool local = channel->own_address.any.sa_family == AF_UNSPEC;
  poller_want(channel->poller, true, channel->had_backlog || (channel->finishing && local));
  if (channel->finishing && !channel->backlog) shutdown(channel->socket, SHUT_WR);
}

static void announce_open(struct channel *channel) {
  channel->open = true;
  if (channel->handlers->on_open) channel->handlers->on_open(channel->context, channel);
}

static void deliver_frame(struct channel *channel, size_t size) {
  struct message message;
  if (!channel->open && size == 0) {
    announce_open(channel);
  } else if (!channel->open || !message_parse(&message, channel->body, size)) {
    end(channel, CHANNEL_JUNK);
  } else if (!channel->finishing && channel->handlers->on_message) {
    channel->handlers->on_message(channel->context, &message);
  }
  if (size > 0) keys_wipe(channel->body, size);
  free(channel->body);
  channel->body = NULL;
  channel->frame_bytes = 0;
}

/* Returns whether there may be more to read. */
static bool read_frame_piece(struct channel *channel) {
  size_t have = channel->frame_bytes, got;
  size_t size = (size_t)channel->header[0] << 8 | channel->header[1];
  if (have < FRAME_HEADER_BYTES) {
    got = handshake_read(channel->tls, channel->header + have, FRAME_HEADER_BYTES - have);
  } else if (have == FRAME_HEADER_BYTES + size) {
    deliver_frame(channel, size);
    return true;
  } else {
    if (!channel->body) channel->body = malloc(size);
    if (!channel->body) {
      end(channel, ENOMEM);
      return false;
    }
    have -= FRAME_HEADER_BYTES;
    got = handshake_read(channel->tls, channel->body + have, size - have);
  }
  channel->frame_bytes += got;
  return got > 0;
}

static void process_input(struct channel *channel, const void *bytes, size_t size) {
  handshake_feed(channel->tls, bytes, size);
  if (!channel->open) channel->handshake_bytes += size;
  if (!channel->open && channel->role == HANDSHAKE_SERVER &&
      handshake_state(channel->tls) == HANDSHAKE_DONE) {
    handshake_write(channel->tls, (uint8_t[FRAME_HEADER_BYTES]){0}, FRAME_HEADER_BYTES);
    announce_open(channel);
  }
  while (channel->poller && read_frame_piece(channel)) continue;
  if (!channel->poller) return;

  enum handshake_state state = handshake_state(channel->tls);
  bool endless = state == HANDSHAKE_PENDING && channel->handshake_bytes > MAX_HANDSHAKE_BYTES;
  if (state > HANDSHAKE_DONE || endless) {
    flush(channel); /* sends the TLS alert */
    end(channel, state == HANDSHAKE_WRONG_KEY   ? CHANNEL_WRONG_KEY
                 : state == HANDSHAKE_OTHER_JOB ? CHANNEL_OTHER_JOB
                 : state == HANDSHAKE_NO_JOBS   ? CHANNEL_NO_JOBS
                                                : CHANNEL_JUNK);
  }
}

/* A failed socket is never polled again, so it is read to the end. Its buffer bounds that work. */
static void receive(struct channel *channel, bool failed) {
  for (int reads = 0; channel->poller && (failed || reads < READS_PER_TURN); reads++) {
    uint8_t bytes[MESSAGE_MAX_BYTES];
    ssize_t size = recv(channel->socket, bytes, sizeof bytes, 0);
    if (size > 0) {
      process_input(channel, bytes, (size_t)size);
    } else if (size < 0 && (errno == EAGAIN || errno == EINTR) && !failed) {
      return;
    } else {
      int why = size < 0 ? errno : CHANNEL_CLOSED;
      end(channel, channel->send_errno ? channel->send_errno : why);
    }
  }
}

/* Returns whether the first bytes are, or may yet become, the preface of a data stream. */
static bool divert_stream(struct channel *channel, bool failed) {
  if (!channel->handlers->on_stream || channel->handshake_bytes > 0 || failed) return false;
  uint8_t preface[TCP_PREFACE_BYTES];
  ssize_t size = recv(channel->socket, preface, sizeof preface, MSG_PEEK);
  if (size < 0) return errno == EAGAIN || errno == EINTR;
  if (size == 0 || preface[0] != TCP_PREFACE_MARK) return false;
  /* The socket is ready again only once the preface is whole, or the client has closed. */
  int wanted = size < TCP_PREFACE_BYTES ? TCP_PREFACE_BYTES : 1;
  socket_option_set(channel->socket, SOL_SOCKET, SO_RCVLOWAT, wanted);
  if (size == TCP_PREFACE_BYTES && recv(channel->socket, preface, sizeof preface, 0) == size) {
    channel->handlers->on_stream(channel->context, channel->socket, preface);
    poller_close(channel->poller);
    channel->poller = NULL;
  } else if (channel->awaits_preface) {
    end(channel, CHANNEL_JUNK);
  }
  channel->awaits_preface = true;
  return true;
}

static void announce_drained(struct channel *channel) {
  channel->had_backlog = false;
  poller_want(channel->poller, true, false);
  if (channel->handlers->on_drained) channel->handlers->on_drained(channel->context);
}

static void on_ready(void *context, bool failed) {
  struct channel *channel = context;
  channel->in_turn = true;
  if (!divert_stream(channel, failed)) receive(channel, failed);
  if (channel->poller) flush(channel);
  if (channel->poller && !channel->backlog) {
    /* On TCP, a close with input unread would discard what is still to be retransmitted. */
    if (channel->finishing && channel->own_address.any.sa_family == AF_UNSPEC)
      end(channel, CHANNEL_CLOSED);
    else if (channel->had_backlog)
      announce_drained(channel);
  }
  channel->in_turn = false;
  if (!channel->poller) destroy(channel);
}

struct channel *channel_open(struct loop *loop, int socket, enum handshake_role role,
                             const struct secret *key, const struct job_id *job,
                             const struct channel_handlers *handlers, void *context) {
  struct channel *channel = malloc(sizeof *channel);
  if (!channel) {
    fork_guard_close(socket);
    return NULL;
  }
  *channel = (struct channel){.socket = socket,
                              .own_address = endpoint_own_address(socket),
                              .role = role,
                              .tls = handshake_new(role, key, job),
                              .handlers = handlers,
                              .context = context};
  channel->poller = poller_open(loop, socket, on_ready, channel);
  if (!channel->poller || !channel->tls) {
    channel_close(channel);
    return NULL;
  }
  flush(channel);
  return channel;
}

void channel_set_handlers(struct channel *channel, const struct channel_handlers *handlers,
                          void *context) {
  channel->handlers = handlers;
  channel->context = context;
}

void channel_send(struct channel *channel, const struct message *message) {
  if (channel->finishing || fork_guard_is_exiting()) return;
  uint8_t frame[FRAME_HEADER_BYTES + MESSAGE_MAX_BYTES];
  size_t size = message_encode(message, frame + FRAME_HEADER_BYTES);
  frame[0] = (uint8_t)(size >> 8);
  frame[1] = (uint8_t)size;
  handshake_write(channel->tls, frame, FRAME_HEADER_BYTES + size);
  keys_wipe(frame, FRAME_HEADER_BYTES + size);
  flush(channel);
}

bool channel_has_backlog(const struct channel *channel) { return channel->backlog; }

void channel_finish(struct channel *channel) {
  if (channel->finishing || fork_guard_is_exiting()) return;
  channel->finishing = true;
  flush(channel);
}

bool channel_has_sent(const struct channel *channel) { return channel->has_sent; }

bool channel_is_answered(struct channel *channel) {
  return channel->own_address.any.sa_family == AF_UNSPEC ||
         tcp_watch_is_answered(&channel->watch, channel->socket);
}

uint64_t channel_round_trip_ns(const struct channel *channel) {
  return tcp_watch_round_trip_ns(channel->socket);
}

bool channel_is_acknowledged(const struct channel *channel) {
  return tcp_watch_is_acknowledged(channel->socket);
}

bool channel_has_job(const struct channel *channel) { return handshake_has_job(channel->tls); }

const union address *channel_own_address(const struct channel *channel) {
  return &channel->own_address;
}

union address channel_peer_address(const struct channel *channel) {
  return address_of_peer(channel->socket);
}
