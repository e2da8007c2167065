/* Path MTU discovery without ICMP, in the manner of RFC 8899. Each path owns one search.
 *
 * A padded MTU probe is followed by a small probe. If only the small one is answered, several times
 * in a row, the size is too large. The search tries the ports' own limit first, and then
 * bisects. */
#ifndef TRANSPORT_RELIABLE_PMTUD_H
#define TRANSPORT_RELIABLE_PMTUD_H

#include <stdbool.h>
#include <stdint.h>

struct pmtud {
  uint32_t datagram_bytes;  /* the largest size known to pass */
  uint32_t limit_bytes;     /* the most that both ports support */
  uint32_t ceiling_bytes;   /* the largest size not known to fail */
  uint32_t mtu_probe_bytes; /* 0 when the search is over */
  uint32_t probe_losses;
  uint32_t lost_batches;       /* batches of large datagrams lost since one last arrived */
  uint32_t lost_small_batches; /* batches within the minimum size lost since any data arrived */
  uint64_t retry_ns;           /* when to look for a larger size again */
};

void pmtud_init(struct pmtud *pmtud, uint32_t limit_bytes);

/* Records that a probe of this size was answered. */
void pmtud_on_passed(struct pmtud *pmtud, uint32_t datagram_bytes, uint64_t now_ns);
/* Records that the small probe was answered, but the MTU probe before it was not. */
void pmtud_on_probe_loss(struct pmtud *pmtud, uint64_t now_ns);

/* Records that data was acknowledged or lost. This starts a search if repeated losses suggest that
 * the MTU has shrunk, or if it is time to check whether it has grown. */
void pmtud_on_data(struct pmtud *pmtud, uint32_t datagram_bytes, bool lost, uint64_t now_ns);

/* Returns the size of an ordinary probe. On a path that keeps losing even datagrams of the minimum
 * size, probes are padded to that size. So a path that carries only tiny ones counts as silent. */
uint32_t pmtud_plain_probe_bytes(const struct pmtud *pmtud);

#endif
