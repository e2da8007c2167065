/* Cutting a stream's bytes into packets. Each packet follows its length, and that length again with
 * all bits inverted, so that a stream that has lost its place is noticed at once.
 *
 * A port's streams share one buffer, and each keeps only its unfinished packet. Nothing here makes
 * a system call. One thread at a time may use a reader. */
#ifndef TRANSPORT_PORTS_TCP_TCP_READER_H
#define TRANSPORT_PORTS_TCP_TCP_READER_H

#include <stddef.h>
#include <stdint.h>

enum {
  TCP_LENGTH_BYTES = 4,
  TCP_MAX_PACKET_BYTES = 9216,
  TCP_READ_BYTES = 128 << 10, /* so that packets are still in cache when they are decrypted */
};

/* What has arrived of a stream's next packet. It starts as zero. */
struct tcp_remainder {
  size_t size;
  uint8_t bytes[TCP_LENGTH_BYTES + TCP_MAX_PACKET_BYTES];
};

struct tcp_reader {
  size_t next, end;
  uint8_t bytes[TCP_LENGTH_BYTES + TCP_MAX_PACKET_BYTES + TCP_READ_BYTES];
};

enum tcp_read_result { TCP_READ_PACKET, TCP_READ_ALL, TCP_READ_GARBAGE };

void tcp_write_length(uint8_t bytes[TCP_LENGTH_BYTES], size_t packet_bytes);

/* Starts on a stream, and returns room for TCP_READ_BYTES more of it. */
uint8_t *tcp_reader_start(struct tcp_reader *reader, const struct tcp_remainder *remainder);
void tcp_reader_add(struct tcp_reader *reader, size_t size);
/* A packet stays valid until the next start. With TCP_READ_ALL, the remainder has the rest. */
enum tcp_read_result tcp_reader_next(struct tcp_reader *reader, struct tcp_remainder *remainder,
                                     const uint8_t **packet, size_t *size);

#endif
