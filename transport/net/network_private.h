/* A network's internals, for the files of this folder and for tests that supply their own ports. */
#ifndef TRANSPORT_NET_NETWORK_PRIVATE_H
#define TRANSPORT_NET_NETWORK_PRIVATE_H

#include "transport/net/network.h"
#include "transport/net/network_peer.h"

/* All of a network's outside inputs. Given the same parts and calls, it behaves the same. */
struct network_parts {
  struct port *ports[MAX_PORTS];
  unsigned port_count;
  bool ports_named;
  uint8_t salt[SALT_BYTES];          /* its only randomness */
  uint64_t (*now_ns)(void *context); /* never 0; NULL for the monotonic clock */
  void *clock_context;
  struct protocol_limits limits;
};

/* Like network_open, but reads only the options that do not choose ports.
 * The network owns the ports from here on, even if this fails. */
struct network *network_build(const struct network_options *options,
                              const struct network_parts *parts, struct net_address *net_address,
                              struct error_text *reason);

/* Sends committed data, and the acknowledgements and credit that are due. It receives nothing. */
void network_send_queued(struct network *network);

/* network_traversal.c */
extern const struct traversal_hooks NETWORK_TRAVERSAL_HOOKS;
void network_read_inbox(struct network *network);

/* These are entries of the network's transport_ops. */
struct link_group *network_open_group(struct transport *transport,
                                      const struct link_group_options *options,
                                      struct error_text *reason);
void network_close_group(struct link_group *handle, bool reset);
struct link *network_open_link(struct link_group *handle, struct link_peer other,
                               enum link_channel channel, struct error_text *reason);
void network_flush_group(struct link_group *handle);
enum backlog network_group_backlog(const struct link_group *handle);
bool network_poll(struct transport *transport);
bool network_is_settled(const struct transport *transport);
void network_send_delayed(struct transport *transport);
int network_prepare_sleep(struct transport *transport, struct pollfd fds[TRANSPORT_MAX_DESCRIPTORS],
                          uint64_t *deadline_ns);

#endif
