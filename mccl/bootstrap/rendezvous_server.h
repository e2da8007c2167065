/* The centre of the star. It seats the ranks, hands out the communicator's secret, and answers
 * their all-gathers, until one of them leaves or something fails; it then tells all the others.
 * It lives on a loop; meeting_host.h gives it one. */
#ifndef MCCL_BOOTSTRAP_RENDEZVOUS_SERVER_H
#define MCCL_BOOTSTRAP_RENDEZVOUS_SERVER_H

#include "mccl/bootstrap/rendezvous_address.h"
#include "mccl/oob/loop.h"

struct rendezvous_server;

/* Starts to listen, and writes the port back. `timeout_ns` is the wait for the first rank; after
 * that the ranks' own timeouts count. `taken` is as for listener_open. */
mcclResult_t rendezvous_server_open(struct loop *loop, struct rendezvous_address *venue,
                                    uint64_t timeout_ns, struct rendezvous_server **meeting,
                                    bool *taken);
/* Accepts NULL. */
void rendezvous_server_close(struct rendezvous_server *meeting);

/* Whether everyone has been told all there is to tell. */
bool rendezvous_server_is_over(const struct rendezvous_server *meeting);

#endif
