/* A datagram in transit. Whoever holds it frees it. */
#ifndef TESTS_SIM_DATAGRAM_H
#define TESTS_SIM_DATAGRAM_H

#include <stdbool.h>
#include <string.h>
#include <sys/queue.h>

#include "tests/sim/require.h"

enum provenance {
  ORIGINAL,
  /* A duplicate of this job's datagram for the same port. Only one of the two may be accepted. */
  COPY,
  INVALID, /* anything else, which must be rejected */
};

struct datagram {
  STAILQ_ENTRY(datagram) queue;
  struct sim_port *from, *to;
  unsigned flow;
  enum provenance provenance;
  bool congested;
  /* The monitor records here how much of the sender's credit the datagram uses. */
  uint32_t credits;
  uint64_t late_ns;  /* beyond the rail's latency */
  uint64_t since_ns; /* in the receiver's buffer */
  size_t size;
  uint8_t bytes[];
};

/* Exactly as large as its bytes, so that a sanitizer sees a read past them. */
static inline struct datagram *datagram_make(const struct datagram *head, const void *bytes) {
  struct datagram *datagram = malloc(sizeof *head + head->size);
  REQUIRE(datagram, "no memory for a datagram");
  *datagram = *head;
  memcpy(datagram->bytes, bytes, head->size);
  return datagram;
}

#endif
