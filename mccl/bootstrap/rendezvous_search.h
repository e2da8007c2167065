/* Connects a rank to its rendezvous server. A server that was started from a launcher's variables
 * may be on any of several ports, with other jobs or programs on the rest, so each port is tried on
 * its own. A search belongs to a loop. */
#ifndef MCCL_BOOTSTRAP_RENDEZVOUS_SEARCH_H
#define MCCL_BOOTSTRAP_RENDEZVOUS_SEARCH_H

#include "mccl/bootstrap/rendezvous_address.h"
#include "mccl/oob/connector.h"

struct rendezvous_search;

/* `on_done` is as for a connector, and `ports` is MCCL_PORT_RANGE. Returns NULL without memory. */
struct rendezvous_search *rendezvous_search_start(
    struct loop *loop, const struct rendezvous_address *rendezvous, struct port_range ports,
    void (*on_done)(void *, struct channel *, struct connector_failure), void *context);
/* Accepts NULL. */
void rendezvous_search_cancel(struct rendezvous_search *search);

/* Why it has not connected so far, at the first port. */
struct connector_failure rendezvous_search_progress(const struct rendezvous_search *search);
/* Whether a kernel has accepted a connection to the first port, and still answers. */
bool rendezvous_search_is_answered(const struct rendezvous_search *search);

#endif
