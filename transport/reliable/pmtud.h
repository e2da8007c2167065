/* Finding the largest datagram that a path carries, without help from ICMP.
 *
 * A trial is a padded probe followed by a small one. If only the small one is answered, time after
 * time, the size is too large. The first trial is of the ports' own limit, and the rest bisect. */
#ifndef TRANSPORT_RELIABLE_PMTUD_H
#define TRANSPORT_RELIABLE_PMTUD_H

#include <stdbool.h>
#include <stdint.h>

struct pmtud {
  uint32_t datagram_bytes;  /* known to pass */
  uint32_t limit_bytes;     /* of the two ports */
  uint32_t ceiling_bytes;   /* not known to fail */
  uint32_t mtu_probe_bytes; /* 0 when the search is over */
  uint32_t probe_losses;
  uint32_t lost_batches; /* of large datagrams, since one last arrived */
  uint64_t retry_ns;     /* when to look for a larger size again */
};

void pmtud_init(struct pmtud *pmtud, uint32_t limit_bytes);

/* A probe of this size has been answered. */
void pmtud_on_passed(struct pmtud *pmtud, uint32_t datagram_bytes, uint64_t now_ns);
/* The small probe has been answered, and the trial before it has not. */
void pmtud_on_probe_loss(struct pmtud *pmtud, uint64_t now_ns);

/* The fate of data tells of a path that has narrowed, and is the occasion to see if it has widened.
 * Either may start a search. */
void pmtud_on_data(struct pmtud *pmtud, uint32_t datagram_bytes, bool lost, uint64_t now_ns);

#endif
