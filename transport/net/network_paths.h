/* Describes a network's paths for people. The rules of network.h apply. */
#ifndef TRANSPORT_NET_NETWORK_PATHS_H
#define TRANSPORT_NET_NETWORK_PATHS_H

#include "transport/net/network.h"
#include "transport/reliable/path_figures.h"

/* The flows from one local port to one port of a peer, taken together. */
struct path_report {
  uint32_t kind;       /* an enum port_kind */
  uint32_t bottleneck; /* an enum bottleneck */
  char device[16];
  uint64_t bytes_per_s; /* as last measured while there was data to send; 0 if never */
  uint64_t round_trip_ns;
  uint32_t resolved_packets, lost_packets;
};

/* Describes the paths that carry data to `rank` now, and returns how many there are. The
 * transport is a network's. */
unsigned network_report_paths(const struct transport *transport, int rank,
                              struct path_report reports[MAX_PORTS]);

#endif
