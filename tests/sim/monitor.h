/* Checks one job's protocol from outside, by the headers on the wire and the networks' public
 * counters: no credit is exceeded, nothing alien is taken, and nothing is taken twice. */
#ifndef TESTS_SIM_MONITOR_H
#define TESTS_SIM_MONITOR_H

#include "tests/sim/datagram.h"
#include "tests/sim/fingerprints.h"
#include "transport/net/network.h"

struct monitor {
  /* Its maker fills these in, and then calls monitor_start. */
  int ranks;
  struct network *const *networks; /* by rank */
  const struct link_capacity *capacity;
  uint64_t first_message;
  bool orderly; /* no datagram can be overtaken, so none is given up while it is on its way */

  struct direction *directions;
  struct fingerprints taken;
  /* The datagram that was read last, while its reader's verdict is open. */
  struct reading {
    const struct network *reader;
    struct network_counters before;
    int rank;
    bool invalid;
    uint64_t print;
  } reading;
};

void monitor_start(struct monitor *monitor);
void monitor_free(struct monitor *monitor);

void monitor_on_sent(struct monitor *monitor, struct datagram *datagram);
/* It has been lost. */
void monitor_on_gone(struct monitor *monitor, const struct datagram *datagram);
void monitor_on_read(struct monitor *monitor, const struct datagram *datagram);
/* After network_poll. */
void monitor_on_polled(struct monitor *monitor);

#endif
