/* One rank's end of a communicator's network: encrypted, reliable links over UDP or verbs.
 *
 * It has no thread. One thread at a time may use it and its links, and nothing moves unless that
 * thread calls network_poll or network_flush. */
#ifndef TRANSPORT_NET_NETWORK_H
#define TRANSPORT_NET_NETWORK_H

#include <poll.h>

#include "crypto/aead.h"
#include "crypto/keys.h"
#include "transport/link.h"
#include "transport/os/error_text.h"
#include "transport/os/interfaces.h"

enum network_kind { NETWORK_AUTO, NETWORK_UDP, NETWORK_VERBS };

enum { NETWORK_MAX_DESCRIPTORS = 32 };

/* The strings need to last only for network_open. */
struct network_options {
  int rank, ranks;
  enum network_kind kind;
  const char *interfaces; /* MCCL_SOCKET_IFNAME */
  const char *devices;    /* MCCL_IB_HCA */
  int gid_index;          /* -1: find it */
  struct port_range ports;
  union address route; /* a local address that has reached another rank; AF_UNSPEC if none */
  bool one_machine;    /* all ranks share one network stack, so loopback will do */
  enum aead_provider cipher;
  struct link_capacity capacity[CHANNEL_COUNT];
};

/* How to reach a rank. Only the network reads it. */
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

/* Opens the ports and fills in this rank's card. NULL, with a reason, on failure. */
struct network *network_open(const struct network_options *options, struct net_address *net_address,
                             struct error_text *reason);
/* Frees the links too. Sends nothing. */
void network_close(struct network *network);

/* Takes the communicator's secret and every rank's card, and copies what it needs. */
bool network_join(struct network *network, const struct secret *secret,
                  const struct net_address *net_addresses, struct error_text *reason);

/* The link to `rank`, made on first use at either end. NULL, with a reason, if it cannot be made.
 * Its paths and datagram size are probed in the background; messages wait in it until then. */
struct link *network_link(struct network *network, int rank, enum link_channel channel,
                          struct error_text *reason);

/* Whether `rank`, to which a link has been made, has answered and is not silent now. If not, the
 * reason says what was tried and what to mend. */
bool network_reaches(struct network *network, int rank, struct error_text *reason);
/* "udp" or "verbs". */
const char *network_kind_name(const struct network *network, int rank);

/* Receives, runs timers and transmits, a bounded amount. Returns whether a packet came or went. */
bool network_poll(struct network *network);
/* Only transmits: what has been committed, and acknowledgements and credit that are due. */
void network_flush(struct network *network);

/* Whether committed data waits to be sent, for the first time or again. */
bool network_has_backlog(const struct network *network);
/* Whether all that was committed is acknowledged, and no acknowledgement is owed. */
bool network_is_settled(const struct network *network);

/* Sends whatever was being held back, and says what to sleep on before the next network_poll:
 * returns the number of descriptors and sets the deadline, which may be NEVER_NS or past. The sleep
 * itself may overlap another thread's use of the network. */
int network_prepare_sleep(struct network *network, struct pollfd fds[NETWORK_MAX_DESCRIPTORS],
                          uint64_t *deadline_ns);

struct network_counters network_read_counters(const struct network *network);

#endif
