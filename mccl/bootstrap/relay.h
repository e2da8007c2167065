/* In a large job, the rendezvous server refers most ranks to ranks that joined before them, so that
 * the connections form a tree. A relay is one rank's connections to its children in that tree. It
 * decides nothing: it copies the server's messages to all children, and passes theirs up with the
 * sender's rank. It belongs to a loop. */
#ifndef MCCL_BOOTSTRAP_RELAY_H
#define MCCL_BOOTSTRAP_RELAY_H

#include "mccl/bootstrap/rendezvous_address.h"
#include "mccl/oob/connector.h"

enum {
  RELAY_MAX_CHILDREN = 16,
  /* Up to this size, the further handshakes would cost more than they save. */
  MAX_RANKS_WITHOUT_RELAYS = 32,
};

struct relay;

struct relay_options {
  const struct rendezvous_address *rendezvous;
  union address address; /* to listen at, besides a Unix socket; may be AF_UNSPEC */
  struct port_range ports;
  void *context;
  void (*send_up)(void *context, const struct message *message);
  void (*on_flushed)(void *context); /* relay_is_flushed may have become true */
};

/* Starts to listen, and fills in `endpoint`. Returns NULL if it cannot; the rank then gets no
 * children. The other calls accept NULL. */
struct relay *relay_open(struct loop *loop, const struct relay_options *options,
                         struct endpoint *endpoint);
void relay_close(struct relay *relay);

/* The options with which a child connects, without its callback. They hold the key. */
struct connector_options relay_connector_options(const struct rendezvous_address *rendezvous,
                                                 const struct endpoint *endpoint,
                                                 struct port_range ports);

/* Stops listening, and sends this to all children. A failure or a goodbye is the last message. */
void relay_send_down(struct relay *relay, const struct message *message);
/* Whether the kernel has taken all output; after the last message, whether the children have. */
bool relay_is_flushed(const struct relay *relay);
bool relay_has_children(const struct relay *relay);
/* Reports the children whose hosts have been silent for too long. Call it regularly. */
void relay_check_hosts(struct relay *relay);

#endif
