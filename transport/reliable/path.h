/* A path to a peer is a local port, one of its flows, and one of the peer's ports. A rail is all
 * the flows between one pair of ports. The sender's connection owns the path, and the peer knows
 * nothing of it. A path becomes live when a probe is answered, and is marked as failed when it
 * falls silent while another path still answers. */
#ifndef TRANSPORT_RELIABLE_PATH_H
#define TRANSPORT_RELIABLE_PATH_H

#include "transport/ports/port.h"
#include "transport/reliable/congestion.h"
#include "transport/reliable/path_figures.h"
#include "transport/reliable/pmtud.h"
#include "transport/reliable/workaround.h"

enum { MAX_PATHS = 48 };

struct route {
  uint8_t local, remote; /* indices into the two ranks' lists of ports */
  uint8_t flow;
  bool fallback; /* unlikely to work, so tried only when nothing else answers */
};

enum { RAIL_ADDRESSES = 4 };

/* A rail gets these once it has a second address to try. The first is the listed one. */
struct rail_addresses {
  struct candidate {
    struct port_address address;
    uint64_t first_packet_number; /* No earlier challenge went to this address. */
    bool is_vouched_for;          /* The peer has listed it, signalled it, or answered from it. */
  } candidates[RAIL_ADDRESSES];
  unsigned count, current, replaced;
  /* A round of challenges began at this time, when this candidate was the current one. */
  uint64_t round_ns;
  unsigned incumbent;
  bool incumbent_answered;
};

struct path {
  struct route route;
  /* The flows between one pair of ports form a list that starts at flow 0 and ends with NULL. */
  struct path *first_flow, *next_flow;
  /* Data uses only the live paths with the highest preference. */
  unsigned preference;
  bool live;
  /* Its port is reliable, so it has no congestion window, pacing, credit or MTU search. */
  bool reliable;
  /* Flow 0 has these for its whole rail. */
  bool any_source;                  /* as in port_batch */
  uint8_t keepalives_left;          /* 0 unless this end is behind a NAT */
  struct rail_addresses *addresses; /* NULL while the listed address is the only one */
  struct congestion congestion;
  struct pmtud pmtud;
  struct workaround without_ecn, without_segmentation;
  struct path_figures figures;
  /* These were sent since an acknowledgement was last requested. */
  uint64_t bytes_since_ack_request;
  uint64_t sent_ns; /* of the latest batch of data */

  uint64_t delivered; /* one past the highest packet number delivered on this path */
  /* One past a packet number that was declared lost, or 0, and when. It may yet arrive. */
  uint64_t last_lost, last_lost_ns;
  uint64_t reordered_ns; /* when an overtaken packet last arrived */
  uint64_t reorder_ns;   /* the extra time that an overtaken packet gets to arrive */
  uint64_t lost_ns;      /* when a packet was last declared lost; 0 if never */

  uint64_t timer_ns; /* the next probe is timed from here */
  unsigned backoff;
  bool urgent; /* probe at once */
  unsigned unanswered;
  uint64_t heard_ns, silent_since_ns;
  uint64_t probe_packet_number, probe_ns; /* of the latest small probe */
  uint32_t last_mtu_probe_bytes;          /* of a padded probe since the last reply, or 0 */
};

static inline bool path_lost_within(const struct path *path, uint64_t span_ns, uint64_t now_ns) {
  return path->lost_ns && now_ns < path->lost_ns + span_ns;
}

/* Returns when the probe timeout (PTO) expires. It applies only while the connection is waiting for
 * something on this path. `peer_delay_ns` is how long packets may wait unread at the peer. */
uint64_t path_probe_deadline(const struct path *path, uint64_t peer_delay_ns);
void path_on_probe_sent(struct path *path, uint64_t packet_number, uint32_t mtu_probe_bytes,
                        uint64_t now_ns);
void path_on_reply(struct path *path, uint64_t packet_number, uint32_t datagram_bytes,
                   uint64_t now_ns);

void path_on_data_sent(struct path *path, uint64_t bytes, bool after_pause, uint64_t now_ns);
void path_on_bulk_sent(struct path *path, uint64_t now_ns);
void path_on_data_arrived(struct path *path, uint64_t packet_number, uint64_t now_ns);
void path_on_data_lost(struct path *path, uint64_t packet_number, uint64_t now_ns);
/* Widens the reordering window, because a packet that was declared lost has arrived after all. */
void path_on_reordering(struct path *path, uint64_t now_ns);

/* Widens it enough for a packet that was overtaken, and acknowledged after `round_trip_ns`. */
void path_on_late_arrival(struct path *path, uint64_t round_trip_ns, uint64_t now_ns);

/* Returns from when a packet that was sent at `sent_ns` and has been overtaken counts as lost. */
uint64_t path_loss_deadline(const struct path *path, uint64_t sent_ns);

#endif
