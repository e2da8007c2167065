/* How a UDP port recovers from failed sends. It sends to itself, through this file's `sendmsg`. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "transport/ports/udp/udp.h"

enum { DATAGRAM_BYTES = 1200, DATAGRAMS = 4, ENOUGH_BATCHES = 1100 };

static int next_error;
static unsigned whole_sends;

ssize_t sendmsg(int fd, const struct msghdr *message, int flags) {
  errno = next_error;
  next_error = 0;
  if (errno) return -1;
  whole_sends++;
  return syscall(SYS_sendmsg, fd, message, flags);
}

static int open_port(void **state) {
  struct interface loopback;
  struct error_text reason;
  if (!interfaces_list("lo", &loopback, 1, &reason)) return -1;
  *state = udp_open(&loopback, &(struct udp_options){0}, &reason);
  return *state ? 0 : -1;
}

static int close_port(void **state) {
  struct port *port = *state;
  port->ops->close(port);
  return 0;
}

/* Checks that the whole batch arrives, and returns whether the kernel segmented it. */
static bool pass_batch(struct port *port, bool segmented) {
  unsigned before = whole_sends;
  struct port_room room;
  assert_true(port->ops->reserve(port, DATAGRAM_BYTES, DATAGRAMS, &room));
  memset(room.bytes, 1, room.count * room.stride);
  port->ops->send(port, &(struct port_batch){.address = &port->address,
                                             .count = DATAGRAMS,
                                             .datagram_bytes = DATAGRAM_BYTES,
                                             .last_bytes = DATAGRAM_BYTES,
                                             .segmented = segmented});
  for (size_t bytes = 0; bytes < (size_t)DATAGRAMS * DATAGRAM_BYTES;) {
    struct pollfd fds[PORT_MAX_DESCRIPTORS];
    if (port->ops->prepare_sleep(port, fds) > 0) assert_int_equal(poll(fds, 1, 10000), 1);
    struct port_arrival arrival;
    assert_true(port->ops->receive(port, &arrival));
    bytes += arrival.size;
  }
  return whole_sends > before;
}

static void a_batch_is_segmented_only_if_that_is_asked(void **state) {
  if (!pass_batch(*state, true)) skip();
  assert_false(pass_batch(*state, false));
}

/* A connected socket reports "fragmentation needed" by failing its next send. */
static void an_icmp_message_costs_no_datagram_and_no_segmentation(void **state) {
  for (int i = 0; i < ENOUGH_BATCHES; i++)
    if (!pass_batch(*state, true)) skip();
  next_error = EMSGSIZE;
  assert_true(pass_batch(*state, true));
  assert_true(pass_batch(*state, true));
}

static void segmentation_is_tried_again_after_a_refusal(void **state) {
  if (!pass_batch(*state, true)) skip();
  next_error = EIO;
  assert_false(pass_batch(*state, true));
  assert_false(pass_batch(*state, true));
  for (int i = 0; !pass_batch(*state, true); i++) assert_true(i < ENOUGH_BATCHES);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_setup_teardown(a_batch_is_segmented_only_if_that_is_asked, open_port,
                                      close_port),
      cmocka_unit_test_setup_teardown(an_icmp_message_costs_no_datagram_and_no_segmentation,
                                      open_port, close_port),
      cmocka_unit_test_setup_teardown(segmentation_is_tried_again_after_a_refusal, open_port,
                                      close_port),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
