/* Error messages that say why a peer cannot be reached, and how to fix that. The thread that is
 * using the network may call. */
#ifndef TRANSPORT_NET_UNREACHABLE_H
#define TRANSPORT_NET_UNREACHABLE_H

#include "transport/reliable/connection_state.h"

/* Both set `reason`, and return false. The first is for a connection that has no paths, and the
 * second for one whose paths do not answer. */
bool unreachable_explain_no_route(const struct connection *connection, struct error_text *reason);
bool unreachable_explain_silence(const struct connection *connection, struct error_text *reason);

#endif
