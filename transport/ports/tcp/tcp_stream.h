/* One TCP connection of a port, with the bytes that its socket has not taken yet. The port owns it.
 * No call blocks. */
#ifndef TRANSPORT_PORTS_TCP_TCP_STREAM_H
#define TRANSPORT_PORTS_TCP_TCP_STREAM_H

#include "transport/os/interfaces.h"
#include "transport/ports/port.h"
#include "transport/ports/tcp/tcp_pacing.h"
#include "transport/ports/tcp/tcp_reader.h"

enum { TCP_BATCH_BYTES = 128 << 10 }; /* the most in one write, with the lengths */

struct tcp_stream {
  int socket, poller;
  struct tcp_stream **owner;   /* the port's pointer to it */
  struct port_address address; /* at which the other end listens, as seen from here */
  bool is_connected;
  uint64_t active_ns; /* when it was made, or last brought bytes */
  uint8_t *unsent;    /* NULL if there is nothing */
  size_t unsent_start, unsent_end;
  struct tcp_pacing pacing;
  struct tcp_remainder remainder;
};

/* Returns a socket for tcp_dial, or -1. */
int tcp_stream_open_socket(int family);

/* Takes the socket, even if it returns NULL. The events of `poller`, an epoll descriptor, will
 * point to the stream. */
struct tcp_stream *tcp_stream_create(int socket, int poller);
void tcp_stream_free(struct tcp_stream *stream);

/* Writes or keeps all of the bytes, or drops all if too many are kept already. Returns 0, or the
 * errno of a failure, after which reading the socket comes to an end. */
int tcp_stream_write(struct tcp_stream *stream, const uint8_t *bytes, size_t size);
/* Call this when the socket is writable. It returns the same. */
int tcp_stream_flush(struct tcp_stream *stream);

#endif
