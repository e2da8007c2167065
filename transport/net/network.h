/* One rank's end of a communicator's network: encrypted, reliable links over UDP or verbs.
 *
 * Whoever opens the network closes it. It has no thread of its own. One thread at a time may use it
 * and its links, and they make progress only when it calls network_poll or network_flush. */
#ifndef TRANSPORT_NET_NETWORK_H
#define TRANSPORT_NET_NETWORK_H

#include <poll.h>

#include "crypto/aead.h"
#include "crypto/keys.h"
#include "transport/link.h"
#include "transport/os/error_text.h"
#include "transport/os/interfaces.h"
#include "transport/ports/verbs/verbs.h"

enum network_kind { NETWORK_AUTO, NETWORK_UDP, NETWORK_VERBS };

enum { NETWORK_MAX_DESCRIPTORS = 32 };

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
  enum aead_provider cipher;
  struct link_capacity capacity[CHANNEL_COUNT];
};

/* The encoded list of a rank's ports, which the ranks exchange. It is opaque to the caller. */
struct net_address {
  uint8_t bytes[512];
};

struct network_counters {
  uint64_t bytes_sent, bytes_received; /* of whole datagrams */
  uint64_t packets_sent, packets_received;
  uint64_t retransmissions;
  uint64_t rejected; /* forged, replayed, truncated or stray */
};

struct network;

/* Opens the ports and fills in this rank's address. On failure, returns NULL and sets `reason`. */
struct network *network_open(const struct network_options *options, struct net_address *net_address,
                             struct error_text *reason);
/* Frees the network and its links, without sending anything. */
void network_close(struct network *network);

/* Copies the communicator's secret and every rank's address. Call it before making any link. */
bool network_join(struct network *network, const struct secret *secret,
                  const struct net_address *net_addresses, struct error_text *reason);

/* Returns the link to `rank`, which is made on first use at either end. On failure, returns NULL
 * and sets `reason`. Later polls probe its paths and their MTU, and messages wait until one
 * answers. */
struct link *network_link(struct network *network, int rank, enum link_channel channel,
                          struct error_text *reason);

/* Returns whether `rank`, to which a link has been made, has answered and is not silent now. If
 * not, `reason` says what was tried and how to fix it. */
bool network_reaches(struct network *network, int rank, struct error_text *reason);
/* Returns "udp" or "verbs". */
const char *network_kind_name(const struct network *network, int rank);
/* Names the transport, the interface and both ends' ports by which `rank` is reached now. */
struct error_text network_describe_route(const struct network *network, int rank);

/* Does a bounded amount of receiving, timer work and sending. Returns whether any packet was
 * received or sent. */
bool network_poll(struct network *network);
/* Sends committed data, and the acknowledgements and credit that are due. It receives nothing. */
void network_flush(struct network *network);

/* Returns whether committed data waits to be sent or retransmitted. */
bool network_has_backlog(const struct network *network);
/* Returns whether all committed data is acknowledged, and no acknowledgement waits to be sent. */
bool network_is_settled(const struct network *network);

/* Sends any delayed acknowledgements, and says what to sleep on before the next network_poll.
 * Returns the number of descriptors and sets the deadline, which may be NEVER_NS or in the past.
 * Another thread may use the network during the sleep itself. */
int network_prepare_sleep(struct network *network, struct pollfd fds[NETWORK_MAX_DESCRIPTORS],
                          uint64_t *deadline_ns);

struct network_counters network_read_counters(const struct network *network);

#endif
