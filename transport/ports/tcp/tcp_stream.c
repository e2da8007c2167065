#include "transport/ports/tcp/tcp_stream.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#include "transport/os/clock.h"
#include "transport/os/fork_guard.h"
#include "transport/os/socket_option.h"

enum {
  /* There is room for the rest of a batch, and for the acknowledgements that follow it. */
  UNSENT_BYTES = TCP_BATCH_BYTES + (32 << 10),
  /* Acknowledgements and small messages wait behind what the kernel has not sent yet. */
  KERNEL_UNSENT_BYTES = 512 << 10,
  /* This keeps a NAT's mapping for an idle stream. */
  KEEPALIVE_SECONDS = 20,
};

int tcp_stream_open_socket(int family) {
  int made = fork_guard_own(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  /* So a source port of MCCL_PORT_RANGE stays free for a listener, and for other streams. */
  if (made >= 0) socket_option_set(made, SOL_SOCKET, SO_REUSEADDR, 1);
  return made;
}

static bool watch(struct tcp_stream *stream, int operation) {
  struct epoll_event event = {.events = EPOLLIN | (stream->unsent ? EPOLLOUT : 0),
                              .data.ptr = stream};
  return epoll_ctl(stream->poller, operation, stream->socket, &event) == 0;
}

struct tcp_stream *tcp_stream_create(int socket, int poller) {
  struct tcp_stream *stream = calloc(1, sizeof *stream);
  if (stream) {
    stream->socket = socket;
    stream->poller = poller;
    stream->active_ns = clock_now_ns();
  }
  if (!stream || !watch(stream, EPOLL_CTL_ADD)) {
    fork_guard_close(socket);
    free(stream);
    return NULL;
  }
  socket_option_set(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  socket_option_set(socket, IPPROTO_TCP, TCP_NOTSENT_LOWAT, KERNEL_UNSENT_BYTES);
  socket_option_set(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  socket_option_set(socket, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_SECONDS);
  socket_option_set(socket, IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_SECONDS);
  return stream;
}

void tcp_stream_free(struct tcp_stream *stream) {
  /* Closing does not end the watch while a child that is about to exec has a copy. */
  epoll_ctl(stream->poller, EPOLL_CTL_DEL, stream->socket, NULL);
  fork_guard_close(stream->socket);
  free(stream->unsent);
  free(stream);
}

/* Returns how many bytes the socket took, or -1 and errno. */
static ssize_t send_some(struct tcp_stream *stream, const uint8_t *bytes, size_t size) {
  ssize_t sent = send(stream->socket, bytes, size, MSG_NOSIGNAL);
  stream->is_connected |= sent > 0;
  return sent < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : sent;
}

static void drop_unsent(struct tcp_stream *stream) {
  free(stream->unsent);
  stream->unsent = NULL;
  stream->unsent_start = stream->unsent_end = 0;
  watch(stream, EPOLL_CTL_MOD);
}

/* A packet may have been cut short, so nothing more can be sent. What has arrived stays
 * readable. */
static int fail(struct tcp_stream *stream) {
  int code = errno;
  drop_unsent(stream);
  shutdown(stream->socket, SHUT_RDWR);
  return code;
}

int tcp_stream_write(struct tcp_stream *stream, const uint8_t *bytes, size_t size) {
  if (size > TCP_MAX_PACKET_BYTES) tcp_pacing_update(&stream->pacing, stream->socket);
  if (!stream->unsent) {
    ssize_t sent = send_some(stream, bytes, size);
    if (sent < 0) return fail(stream);
    if ((size_t)sent == size) return 0;
    bytes += sent;
    size -= sent;
    stream->unsent = malloc(UNSENT_BYTES);
    if (!stream->unsent || !watch(stream, EPOLL_CTL_MOD)) return fail(stream);
  }
  if (size > UNSENT_BYTES - stream->unsent_end) return 0;
  memcpy(stream->unsent + stream->unsent_end, bytes, size);
  stream->unsent_end += size;
  return 0;
}

int tcp_stream_flush(struct tcp_stream *stream) {
  if (!stream->unsent) return 0;
  ssize_t sent = send_some(stream, stream->unsent + stream->unsent_start,
                           stream->unsent_end - stream->unsent_start);
  if (sent < 0) return fail(stream);
  stream->unsent_start += sent;
  if (stream->unsent_start == stream->unsent_end) drop_unsent(stream);
  return 0;
}
