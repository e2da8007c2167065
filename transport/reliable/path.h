/* One way to a peer: a local port, one of its lanes, and one of the peer's ports. Only the sender
 * knows of it. It is live once a probe is answered, and benched when it falls silent while another
 * path does not. */
#ifndef TRANSPORT_RELIABLE_PATH_H
#define TRANSPORT_RELIABLE_PATH_H

#include "transport/reliable/congestion.h"
#include "transport/reliable/pmtud.h"

enum { MAX_PATHS = 48 };

struct route {
  uint8_t local, remote; /* indices of ports in the two cards */
  uint8_t flow;
  bool fallback; /* a long shot, tried only when nothing else answers */
};

struct path {
  struct route route;
  /* The flows between one pair of ports form a list that starts at flow 0 and ends with NULL. */
  struct path *first_flow, *next_flow;
  unsigned preference; /* data takes only the live paths with the highest */
  bool live;
  struct congestion congestion;
  struct pmtud pmtud;
  uint64_t bytes_since_ack_request; /* sent since an acknowledgement was last asked for */

  uint64_t delivered;  /* one past the highest counter known to have arrived this way */
  uint64_t last_lost;  /* one past the counter last given up; 0 if none */
  uint64_t reorder_ns; /* how late a packet may be, having been overtaken */
  uint64_t lost_ns;    /* when a packet was last given up; 0 if never */

  uint64_t timer_ns; /* the next probe is timed from here */
  unsigned backoff;
  bool urgent; /* probe at once */
  unsigned unanswered;
  uint64_t heard_ns, silent_since_ns;
  uint64_t probe_packet_number, probe_ns; /* of the latest small probe */
  uint32_t last_mtu_probe_bytes;          /* of the padded probe before it, or 0 */
};

static inline bool path_lost_within(const struct path *path, uint64_t span_ns, uint64_t now_ns) {
  return path->lost_ns && now_ns < path->lost_ns + span_ns;
}

/* When to probe, if the connection is waiting for anything on this path. */
uint64_t path_probe_deadline(const struct path *path);
void path_on_probe_sent(struct path *path, uint64_t packet_number, uint32_t mtu_probe_bytes,
                        uint64_t now_ns);
void path_on_reply(struct path *path, uint64_t packet_number, uint32_t datagram_bytes,
                   uint64_t now_ns);

void path_on_data_sent(struct path *path, uint64_t bytes, uint64_t now_ns);
void path_on_bulk_sent(struct path *path, uint64_t now_ns);
void path_on_data_arrived(struct path *path, uint64_t packet_number, uint64_t now_ns);
void path_on_data_lost(struct path *path, uint64_t packet_number, uint64_t now_ns);
/* The packet last given up has arrived after all. */
void path_on_reordering(struct path *path);

/* Whether a packet that was sent at `sent_ns` and has been overtaken counts as lost. */
bool path_deems_lost(const struct path *path, uint64_t sent_ns, uint64_t now_ns);

#endif
