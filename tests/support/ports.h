/* Sends and receives datagrams on bare ports, for the tests of verbs. */
#ifndef TESTS_SUPPORT_PORTS_H
#define TESTS_SUPPORT_PORTS_H

#include <string.h>

#include "tests/support/check.h"
#include "transport/ports/port.h"

#define TIMEOUT_SECONDS 30

static inline void close_both(struct port *a, struct port *b) {
  a->ops->close(a);
  b->ops->close(b);
}

static inline void sleep_on(struct port *port) {
  struct pollfd fds[PORT_MAX_DESCRIPTORS];
  int count = port->ops->prepare_sleep(port, fds);
  if (count >= 0) CHECK(poll(fds, count, TIMEOUT_SECONDS * 1000) > 0);
}

/* Datagram i is filled with `first + i`. */
static inline void send_to(struct port *port, const struct port_address *to, uint32_t id,
                           size_t size, unsigned count, unsigned first) {
  while (count) {
    struct port_room room;
    while (!port->ops->reserve(port, size, count, &room)) sleep_on(port);
    for (unsigned i = 0; i < room.count; i++)
      memset(room.bytes + i * room.stride, (uint8_t)first++, size);
    port->ops->send(port, &(struct port_batch){.address = to,
                                               .address_id = id,
                                               .count = room.count,
                                               .datagram_bytes = size,
                                               .last_bytes = size});
    count -= room.count;
  }
}

static inline struct port_arrival expect(struct port *port, size_t size, uint8_t filling) {
  struct port_arrival arrival;
  while (!port->ops->receive(port, &arrival)) sleep_on(port);
  CHECK_EQUAL(arrival.size, size);
  CHECK_EQUAL(arrival.bytes[0], filling);
  CHECK(memcmp(arrival.bytes, arrival.bytes + 1, size - 1) == 0);
  return arrival;
}

static inline void exchange(struct port *a, struct port *b, size_t size) {
  send_to(a, &b->address, 0, size, 1, 7);
  CHECK(!expect(b, size, 7).congested);
  send_to(b, &a->address, 0, size, 1, 8);
  CHECK(!expect(a, size, 8).congested);
}

/* Sends until one arrives: the port restarts only as it is used. */
static inline void await_recovery(struct port *from, struct port *to) {
  struct port_arrival arrival;
  double deadline = seconds_now() + TIMEOUT_SECONDS;
  do {
    CHECK_BELOW(seconds_now(), deadline);
    from->ops->receive(from, &arrival);
    send_to(from, &to->address, 0, 100, 1, 0);
    sleep_seconds(0.01);
  } while (!to->ops->receive(to, &arrival));
}

#endif
