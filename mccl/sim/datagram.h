/* A datagram in transit. Whoever holds it frees it. */
#ifndef MCCL_SIM_DATAGRAM_H
#define MCCL_SIM_DATAGRAM_H

#include <stdbool.h>
#include <string.h>
#include <sys/queue.h>

#include "mccl/sim/require.h"
#include "transport/ports/port.h"
#include "transport/reliable/packet.h"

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
  bool congested, ecn_capable, segmented;
  bool follows; /* another of its batch, with which one system call would receive it */
  /* The monitor records here how much of the sender's credit the datagram uses. */
  uint32_t credits;
  /* A token bucket takes a segmented batch that fits in it as one packet. Its first datagram has
   * the size of the others, with their framing, and those are joined. */
  bool is_joined;
  uint32_t rest_bytes;
  uint64_t late_ns;   /* beyond the rail's latency */
  uint64_t jitter_ns; /* likewise, but later datagrams wait behind it */
  uint64_t since_ns;  /* in the receiver's buffer */
  size_t size;
  size_t omitted; /* bytes at the end that are not stored */
  uint8_t bytes[];
};

/* Is told of each datagram of the ports that name it. */
struct observer {
  void (*on_sent)(struct observer *observer, struct datagram *datagram);
  void (*on_gone)(struct observer *observer, const struct datagram *datagram); /* it was lost */
  void (*on_read)(struct observer *observer, const struct datagram *datagram);
};

/* A wire that carries lengths keeps only the headers of a datagram that is larger than any
 * acknowledgement. */
static inline size_t datagram_omitted_bytes(size_t size) {
  return size > PORT_MIN_DATAGRAM_BYTES ? size - PACKET_OVERHEAD_BYTES - sizeof(struct link_header)
                                        : 0;
}

/* Exactly as large as its bytes, so that a sanitizer sees a read past them. */
static inline struct datagram *datagram_make(const struct datagram *head, const void *bytes) {
  struct datagram *datagram = malloc(sizeof *head + head->size - head->omitted);
  REQUIRE(datagram, "no memory for a datagram");
  *datagram = *head;
  memcpy(datagram->bytes, bytes, head->size - head->omitted);
  return datagram;
}

/* Prints a line about the datagram, if its wire is traced. */
void datagram_trace(const struct datagram *datagram, const char *what);
/* Tells the receiver's observer that the datagram is lost, and frees it. */
void datagram_drop(struct datagram *datagram, const char *cause);

#endif
