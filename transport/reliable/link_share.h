/* Estimates whether a paced path has more or less than half of a link that it shares.
 *
 * A full link serves its flows in proportion to what each sends. So a flow that sends more gains
 * much if the others have most of the link, and nothing if it is alone. It keeps no state. */
#ifndef TRANSPORT_RELIABLE_LINK_SHARE_H
#define TRANSPORT_RELIABLE_LINK_SHARE_H

#include <stdint.h>

enum link_share { SHARE_UNKNOWN, SHARE_MINOR, SHARE_MAJOR };

/* The packets that were sent in one round trip. */
struct flight {
  uint64_t delivered_bytes, lost_bytes;
  uint64_t round_trip_ns; /* without any queue on the way back */
};

/* Compares a probe's flight with the one before it, which must have met a standing queue. */
enum link_share link_share_measure(struct flight before, struct flight probe);

#endif
