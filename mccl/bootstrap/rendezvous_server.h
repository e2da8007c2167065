/* The rendezvous server admits the ranks, hands out the communicator's secret, and serves their
 * all-gathers. When one of them leaves or something fails, it tells all the others. In a large job
 * it talks to most ranks through others (relay.h). It belongs to a loop, which rendezvous_thread.h
 * provides. */
#ifndef MCCL_BOOTSTRAP_RENDEZVOUS_SERVER_H
#define MCCL_BOOTSTRAP_RENDEZVOUS_SERVER_H

#include "mccl/base/error.h"
#include "mccl/bootstrap/rendezvous_address.h"
#include "mccl/oob/loop.h"

struct rendezvous_server;

/* Starts to listen, and writes the port back. `timeout_ns` is the wait for the first rank; after
 * that the ranks' own timeouts count. `taken` is as for listener_open. */
mcclResult_t rendezvous_server_open(struct loop *loop, struct rendezvous_address *rendezvous,
                                    uint64_t timeout_ns, struct rendezvous_server **server,
                                    bool *taken);
/* Accepts NULL. */
void rendezvous_server_close(struct rendezvous_server *server);

/* Stops listening, and gives the ranks this error, unless they are being told something else. */
void rendezvous_server_fail(struct rendezvous_server *server, const struct error *error);

/* Whether the server has stopped listening, and every client has its last message. */
bool rendezvous_server_is_over(const struct rendezvous_server *server);

#endif
