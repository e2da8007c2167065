/* One process's end of a network: encrypted, reliable links over UDP, TCP or verbs.
 *
 * Whoever opens the network closes it, through its transport. It has no thread of its own. One
 * thread at a time may use it, its groups and its links, and they make progress only when that
 * thread polls or flushes. Separate networks share nothing, so each may have its own thread. */
#ifndef TRANSPORT_NET_NETWORK_H
#define TRANSPORT_NET_NETWORK_H

#include "crypto/aead.h"
#include "crypto/keys.h"
#include "transport/net/network_inbox.h"
#include "transport/os/interfaces.h"
#include "transport/ports/verbs/verbs.h"
#include "transport/transport.h"

enum network_kind { NETWORK_AUTO, NETWORK_UDP, NETWORK_VERBS, NETWORK_TCP };

enum { NETWORK_DEFAULT_WINDOW_BYTES = 64 << 20 };

/* A choice of 0 stands for the default. */
static inline size_t network_window_bytes(size_t chosen) {
  return chosen ? chosen : NETWORK_DEFAULT_WINDOW_BYTES;
}

/* The network's link to the control plane, without which it crosses no firewall and has no TCP.
 * The functions run on the thread that polls, and must not block. Any part may be NULL. */
struct network_owner {
  void *context;
  struct network_inbox *inbox;
  /* Has the bytes posted to the inbox of that rank's network. They may be lost or reordered. */
  void (*send_signal)(void *context, int rank, const uint8_t *bytes, size_t size);
  /* TCP has taken over the data for `rank`, or has handed it back. */
  void (*on_fallback)(void *context, int rank, bool uses_tcp);
};

/* The host that all ranks reached at start-up. If the address that this rank dialled is not that
 * host's own, a NAT forwards ports to it, and probably those of its ranks too. */
struct network_server {
  int rank;                   /* one that is likely to be there */
  union address dialled, own; /* AF_UNSPEC if unknown */
};

/* The strings need to last only for network_open. */
struct network_options {
  int rank, ranks;
  enum network_kind kind;
  const char *interfaces; /* MCCL_SOCKET_IFNAME */
  const char *devices;    /* MCCL_IB_HCA */
  int gid_index;          /* -1 to choose automatically */
  struct verbs_policy verbs;
  struct port_range ports;
  union address route; /* a local address that has reached another rank; AF_UNSPEC if none */
  bool one_machine;    /* all ranks share one network stack, so loopback will do */
  uint16_t tcp_port;   /* at which the owner accepts streams; 0 if it does not */
  struct network_server server;
  struct network_owner owner;
  enum aead_provider cipher;
  /* The networks of one rank that share a secret differ in this number, which enters their keys.
   * Each joins the networks of the other ranks that have the same number. */
  uint32_t stripe;
  uint32_t other_stripes; /* how many more networks the rank may have */
  /* The most credit that all links together get beyond their capacity, and the most that is kept
   * for retransmission beyond it. Each stripe gets an equal part. 0 asks for the default. */
  size_t window_bytes;
};

/* The encoded list of a rank's ports, which the ranks exchange. It is opaque to the caller. */
struct net_address {
  uint8_t bytes[552];
};

struct network_counters {
  uint64_t bytes_sent, bytes_received; /* of whole datagrams */
  uint64_t packets_sent, packets_received;
  uint64_t retransmissions;
  uint64_t rejected;  /* forged, replayed, truncated or stray */
  uint64_t fallbacks; /* changes to TCP and back */
};

struct network;

/* Opens the ports and fills in this rank's address. On failure, returns NULL and sets `reason`. */
struct network *network_open(const struct network_options *options, struct net_address *net_address,
                             struct error_text *reason);
/* Returns the network's operations, in which a `process` is a rank of the options. Groups may be
 * opened at once, and links after network_join. A flush ends what its group's links have reserved
 * and not committed. */
struct transport *network_transport(struct network *network);

/* Copies the job's secret and every rank's address. */
bool network_join(struct network *network, const struct secret *secret,
                  const struct net_address *net_addresses, struct error_text *reason);

/* Names the transport, the interface and both ends' ports by which `rank` is reached now. */
struct error_text network_describe_route(const struct network *network, int rank);

/* Returns for how long `rank` has been answering signals, if no path to it has ever answered. */
uint64_t network_pathless_ns(const struct network *network, int rank);

/* The interface or RDMA device of the first port. */
const char *network_device(const struct network *network);

struct network_counters network_read_counters(const struct network *network);

#endif
