/* However a stream's bytes are cut into reads, a TCP port gives exactly the packets that precede
 * the first bad length, and then closes that stream and no other. The input also serves as a
 * preface and as a signal. */
#include <string.h>
#include <unistd.h>

#include "tests/fuzz/fuzz.h"
#include "transport/os/fork_guard.h"
#include "transport/ports/tcp/tcp.h"
#include "transport/ports/tcp/tcp_reader.h"
#include "transport/reliable/path_signal.h"

static const struct secret SECRET = {{7}};
static const uint8_t GOOD_PACKET[] = {3, 0, 0xfc, 0xff, 'a', 'b', 'c'};

/* Returns the far end of a new stream from that rank. */
static int add_stream(struct port *port, uint32_t rank) {
  int ends[2];
  HOLDS(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
  tcp_adopt(port, fork_guard_own(ends[0]), &(struct tcp_preface){.sender = rank});
  return ends[1];
}

/* Checks what arrives against bytes[*done, sent). Returns false once that has a bad length. */
static bool check_arrivals(struct port *port, const uint8_t *bytes, size_t *done, size_t sent) {
  struct port_arrival arrival;
  while (sent - *done >= TCP_LENGTH_BYTES) {
    const uint8_t *next = bytes + *done;
    size_t length = next[0] + 256U * next[1];
    if (length == 0 || length > TCP_MAX_PACKET_BYTES ||
        length + next[2] + 256U * next[3] != 0xffff) {
      HOLDS(port->ops->receive(port, &arrival) && arrival.size == 0);
      return false;
    }
    if (sent - *done < TCP_LENGTH_BYTES + length) break;
    HOLDS(port->ops->receive(port, &arrival) && arrival.size == length);
    HOLDS(memcmp(arrival.bytes, next + TCP_LENGTH_BYTES, length) == 0);
    *done += TCP_LENGTH_BYTES + length;
  }
  HOLDS(!port->ops->receive(port, &arrival));
  return true;
}

/* Another stream gets a byte between any two reads, since all share the port's buffer. */
static void check_framing(const uint8_t *bytes, size_t size, size_t piece_bytes) {
  struct port *port =
      tcp_open(&(struct interface){.address.v4.sin_family = AF_INET},
               &(struct tcp_options){.secret = &SECRET, .ranks = 3}, &(struct error_text){""});
  HOLDS(port);
  int fuzzed = add_stream(port, 1), other = add_stream(port, 2);
  size_t sent = 0, done = 0, other_sent = 0, other_done = 0;
  bool is_open = true;
  while ((is_open && sent < size) || other_sent) {
    size_t piece = !is_open ? 0 : size - sent < piece_bytes ? size - sent : piece_bytes;
    HOLDS(!piece || write(fuzzed, bytes + sent, piece) == (ssize_t)piece);
    sent += piece;
    is_open = is_open && check_arrivals(port, bytes, &done, sent);
    HOLDS(write(other, &GOOD_PACKET[other_sent++], 1) == 1);
    HOLDS(check_arrivals(port, GOOD_PACKET, &other_done, other_sent));
    if (other_done) other_sent = other_done = 0;
  }
  HOLDS((read(fuzzed, &(char){0}, 1) == 0) == !is_open);
  port->ops->close(port);
  close(fuzzed);
  close(other);
}

static void check_other_parsers(const uint8_t *input, size_t size) {
  struct tcp_preface preface;
  struct path_signal signal;
  uint8_t again[SIGNAL_MAX_BYTES];
  if (size == TCP_PREFACE_BYTES && tcp_preface_decode(&preface, &SECRET, 0, input)) {
    HOLDS(preface.sender == 1 && preface.serial == 5);
    HOLDS(!tcp_preface_decode(&preface, &SECRET, 2, input));
  }
  if (path_signal_decode(&signal, input, size))
    HOLDS(path_signal_encode(&signal, again) == size && memcmp(again, input, size) == 0);
}

/* The first byte sets the size of the reads, and the rest is the stream. */
int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size) {
  check_other_parsers(input, size);
  if (size > 0)
    check_framing(input + 1, size - 1, 1 + size / 256 + (size_t)input[0] * input[0] / 4);
  return 0;
}

void fuzz_make_seeds(void) {
  static const size_t lengths[] = {1, 56, 300, TCP_MAX_PACKET_BYTES};
  static uint8_t input[3 * TCP_MAX_PACKET_BYTES];
  size_t size = 1;
  for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++) {
    input[0] = (uint8_t)(40 * i);
    tcp_write_length(input + size, lengths[i]);
    size += TCP_LENGTH_BYTES + lengths[i];
    fuzz_save_seed(input, size);
  }
  HOLDS(tcp_preface_encode(&(struct tcp_preface){.sender = 1, .serial = 5}, &SECRET, input));
  fuzz_save_seed(input, TCP_PREFACE_BYTES);
  fuzz_save_seed(input, path_signal_encode(&(struct path_signal){.addresses.known = 5}, input));
}
