/* Hosts behind firewalls and NATs, with one rank, one UDP port and one TCP port each, and a control
 * plane that carries their signals. Every link has the same delay and no queue. */
#ifndef TESTS_SIM_MIDDLEBOXES_H
#define TESTS_SIM_MIDDLEBOXES_H

#include "mccl/sim/events.h"
#include "transport/net/network_private.h"

enum { MOST_SITES = 5, MOST_MAPPINGS = 256 };

enum middlebox {
  NO_MIDDLEBOX,
  STATEFUL_FIREWALL, /* admits only answers, as both kinds of NAT do */
  CONE_NAT,          /* gives a socket one public port */
  SYMMETRIC_NAT,     /* gives it another for each destination */
  MIDDLEBOX_KINDS
};

struct ip_address {
  uint16_t host, port;
};

struct site_port {
  struct port port;
  struct site *site;
  STAILQ_HEAD(, parcel) unread;
  struct parcel *given;
  uint8_t outgoing[PORT_MAX_BATCH * PACKET_MAX_BYTES];
};

struct site {
  struct internet *internet;
  int rank;
  enum middlebox middlebox;
  bool drops_udp_in, drops_udp_out;
  event_fn wake; /* It is given the site. */
  struct network_inbox inbox;
  struct site_port udp, tcp;
  uint16_t port_offset, next_port;
  struct mapping {
    uint16_t inner_port, outer_port;
    struct ip_address remote;
    uint64_t until_ns; /* Only what goes out renews it. */
  } mappings[MOST_MAPPINGS];
};

/* The TCP connection between two sites. */
struct simulated_stream {
  bool is_open, is_stalled;
  unsigned generation;
  uint64_t opened_ns, unacknowledged_bytes[MOST_SITES];
};

/* The caller zeroes it, and fills in the first group of fields. */
struct internet {
  uint64_t random, delay_ns, stream_buffer_bytes;
  unsigned flows;
  int loss_permille, signal_loss_permille;
  int raced_permille; /* An attacker gets a copy of these there first, from its own address. */

  struct events events;
  int site_count;
  struct site sites[MOST_SITES];
  struct simulated_stream streams[MOST_SITES][MOST_SITES]; /* by lower rank, then higher */
  uint64_t refused_data; /* datagrams that a middlebox had no mapping for */
  uint64_t fallbacks, returns, restarts, bytes_from_attacker, bytes_to_attacker;
};

/* Adds a site, and fills in the ports and the owner of its network. */
struct site *internet_add_site(struct internet *internet, enum middlebox middlebox,
                               struct network_parts *parts, struct network_options *options);

/* The site's NAT forgets its mappings, and will give out other ports. */
void site_rebind(struct site *site);
/* Both lose what is under way. A stalled stream takes what is sent until an end restarts it. */
void site_cut_streams(struct site *site);
void site_stall_streams(struct site *site);

#endif
