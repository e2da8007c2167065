/* Checks one job's protocol using the headers on the wire, the receivers' windows and the networks'
 * public counters. No credit may be exceeded, no invalid datagram accepted, and no packet accepted
 * twice. */
#ifndef TESTS_SIM_MONITOR_H
#define TESTS_SIM_MONITOR_H

#include "mccl/sim/datagram.h"
#include "mccl/sim/fingerprints.h"
#include "transport/net/network.h"

struct monitor {
  struct observer observer; /* must be first */
  /* The caller fills these in, and then calls monitor_start. */
  int ranks;
  struct network *const *networks; /* by rank */
  /* No datagram can be overtaken, so none is declared lost while it is in transit. */
  bool orderly;

  struct direction *directions;
  struct fingerprints taken;
  /* The datagram that was read last, until it is known whether its reader accepted it. */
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

/* Call this after network_poll. */
void monitor_on_polled(struct monitor *monitor);

#endif
