/* What a connection does when none of its paths answers. The rules of connection.h apply.
 *
 * It signals the peer over the control plane. Both ends then send to each other, which opens their
 * NATs and firewalls. An answer also shows that the peer is running, so if the datagram paths stay
 * silent after it, the network is at fault, and the connection turns to TCP. */
#ifndef TRANSPORT_RELIABLE_TRAVERSAL_H
#define TRANSPORT_RELIABLE_TRAVERSAL_H

#include "transport/reliable/connection_state.h"

/* Call this after probing. It sends a request if the paths have been silent for long enough. */
void traversal_on_probes_sent(struct connection *connection, uint64_t now_ns);
void traversal_on_signal(struct connection *connection, const struct path_signal *signal,
                         uint64_t now_ns);

/* Punches on the datagram paths, or else on the reliable ones. */
void traversal_punch(struct connection *connection, bool reliable, uint64_t now_ns);

/* Returns for how long the peer has been answering signals, if no path has ever answered. */
uint64_t traversal_pathless_ns(const struct connection *connection);

#endif
