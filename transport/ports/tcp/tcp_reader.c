#include "transport/ports/tcp/tcp_reader.h"

#include <string.h>

void tcp_write_length(uint8_t bytes[TCP_LENGTH_BYTES], size_t packet_bytes) {
  bytes[0] = (uint8_t)packet_bytes;
  bytes[1] = (uint8_t)(packet_bytes >> 8);
  bytes[2] = (uint8_t)~bytes[0];
  bytes[3] = (uint8_t)~bytes[1];
}

uint8_t *tcp_reader_start(struct tcp_reader *reader, const struct tcp_remainder *remainder) {
  memcpy(reader->bytes, remainder->bytes, remainder->size);
  reader->next = 0;
  reader->end = remainder->size;
  return reader->bytes + reader->end;
}

void tcp_reader_add(struct tcp_reader *reader, size_t size) { reader->end += size; }

enum tcp_read_result tcp_reader_next(struct tcp_reader *reader, struct tcp_remainder *remainder,
                                     const uint8_t **packet, size_t *size) {
  const uint8_t *bytes = reader->bytes + reader->next;
  size_t left = reader->end - reader->next;
  if (left >= TCP_LENGTH_BYTES) {
    size_t length = bytes[0] | (size_t)bytes[1] << 8;
    uint8_t expected[TCP_LENGTH_BYTES];
    tcp_write_length(expected, length);
    if (length == 0 || length > TCP_MAX_PACKET_BYTES ||
        memcmp(bytes, expected, TCP_LENGTH_BYTES) != 0)
      return TCP_READ_GARBAGE;
    if (left >= TCP_LENGTH_BYTES + length) {
      *packet = bytes + TCP_LENGTH_BYTES;
      *size = length;
      reader->next += TCP_LENGTH_BYTES + length;
      return TCP_READ_PACKET;
    }
  }
  memcpy(remainder->bytes, bytes, left);
  remainder->size = left;
  return TCP_READ_ALL;
}
