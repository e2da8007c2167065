#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <netinet/in.h>
#include <netinet/udp.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "transport/ports/udp/udp_receiver.h"

enum { BULK_BYTES = PORT_MIN_DATAGRAM_BYTES, LARGEST_BYTES = 65507, TIMEOUT_MS = 10000 };

struct sockets {
  int sender, receiving_socket;
  struct udp_receiver *receiver;
};

static int open_sockets(void **state) {
  static struct sockets sockets;
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
  struct sockaddr *any = (struct sockaddr *)&address;
  sockets.sender = socket(AF_INET, SOCK_DGRAM, 0);
  sockets.receiving_socket = socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0);
  sockets.receiver = udp_receiver_create(sockets.receiving_socket);
  *state = &sockets;
  return !sockets.receiver || bind(sockets.receiving_socket, any, sizeof address) != 0 ||
         getsockname(sockets.receiving_socket, any, &(socklen_t){sizeof address}) != 0 ||
         connect(sockets.sender, any, sizeof address) != 0;
}

static int close_sockets(void **state) {
  struct sockets *sockets = *state;
  free(sockets->receiver);
  return close(sockets->sender) | close(sockets->receiving_socket);
}

static void put(const struct sockets *sockets, size_t size, int mark) {
  static uint8_t bytes[LARGEST_BYTES];
  memset(bytes, mark, size);
  assert_int_equal(send(sockets->sender, bytes, size, 0), size);
}

/* Sleeps as a port would, so the test fails if the receiver buffers a datagram without saying
 * so. */
static struct port_arrival take(const struct sockets *sockets, size_t size, int mark) {
  if (!udp_receiver_has_more(sockets->receiver))
    assert_int_equal(poll(&(struct pollfd){sockets->receiving_socket, POLLIN, 0}, 1, TIMEOUT_MS),
                     1);
  struct port_arrival arrival;
  assert_true(udp_receiver_next(sockets->receiver, &arrival));
  assert_int_equal(arrival.size, size);
  for (size_t i = 0; i < size; i++) assert_int_equal(arrival.bytes[i], mark);
  return arrival;
}

static void assert_empty(const struct sockets *sockets) {
  assert_false(udp_receiver_has_more(sockets->receiver));
  assert_false(udp_receiver_next(sockets->receiver, &(struct port_arrival){0}));
}

static void lone_datagrams_are_read_ahead_and_come_in_order(void **state) {
  const struct sockets *sockets = *state;
  enum { COUNT = 40 };
  bool read_ahead = false;
  for (int i = 0; i < COUNT; i++) put(sockets, BULK_BYTES + i, i);
  for (int i = 0; i < COUNT; i++) {
    assert_int_equal(take(sockets, BULK_BYTES + i, i).datagram_bytes, BULK_BYTES + i);
    read_ahead |= udp_receiver_has_more(sockets->receiver);
    if (i % 7 == 6) udp_receiver_expect_answer(sockets->receiver);
  }
  assert_true(read_ahead);
  assert_empty(sockets);
}

static void small_datagrams_and_answers_are_read_singly(void **state) {
  const struct sockets *sockets = *state;
  const size_t sizes[] = {64, 64, BULK_BYTES, BULK_BYTES, 64};
  for (int i = 0; i < 5; i++) put(sockets, sizes[i], i);
  for (int i = 0; i < 5; i++) {
    take(sockets, sizes[i], i);
    assert_false(udp_receiver_has_more(sockets->receiver));
    if (sizes[i] == BULK_BYTES) udp_receiver_expect_answer(sockets->receiver);
  }
}

static void the_empty_and_the_largest_come_whole_in_any_slot(void **state) {
  const struct sockets *sockets = *state;
  const size_t sizes[] = {0, BULK_BYTES, 0, LARGEST_BYTES, 1, 0};
  for (int i = 0; i < 6; i++) put(sockets, sizes[i], i);
  for (int i = 0; i < 6; i++) take(sockets, sizes[i], i);
  assert_empty(sockets);
}

/* It lands in a slot whose last datagram had fewer control messages. */
static void a_batch_among_lone_datagrams_keeps_its_datagram_size(void **state) {
  const struct sockets *sockets = *state;
  for (int i = 0; i < 4; i++) put(sockets, BULK_BYTES, i);
  for (int i = 0; i < 4; i++) take(sockets, BULK_BYTES, i);
  put(sockets, BULK_BYTES, 1);
  if (setsockopt(sockets->sender, SOL_UDP, UDP_SEGMENT, &(int){500}, sizeof(int)) != 0) skip();
  put(sockets, 1800, 2);
  take(sockets, BULK_BYTES, 1);
  assert_int_equal(take(sockets, 1800, 2).datagram_bytes, 500);
  assert_empty(sockets);
}

#define WITH_SOCKETS(test) cmocka_unit_test_setup_teardown(test, open_sockets, close_sockets)

int main(void) {
  const struct CMUnitTest tests[] = {
      WITH_SOCKETS(lone_datagrams_are_read_ahead_and_come_in_order),
      WITH_SOCKETS(small_datagrams_and_answers_are_read_singly),
      WITH_SOCKETS(the_empty_and_the_largest_come_whole_in_any_slot),
      WITH_SOCKETS(a_batch_among_lone_datagrams_keeps_its_datagram_size),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
