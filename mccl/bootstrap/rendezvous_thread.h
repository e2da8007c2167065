/* The rendezvous servers of this process, each on a thread that ends with it. They are identified
 * by their endpoint's name. Any thread may call, but one that waits must not hold the fork
 * guard. */
#ifndef MCCL_BOOTSTRAP_RENDEZVOUS_THREAD_H
#define MCCL_BOOTSTRAP_RENDEZVOUS_THREAD_H

#include "mccl/base/error.h"
#include "mccl/bootstrap/rendezvous_address.h"

/* The arguments are those of rendezvous_server_open. */
mcclResult_t rendezvous_thread_start(struct rendezvous_address *rendezvous, uint64_t timeout_ns,
                                     bool *taken);

/* Waits until this process runs no such server, or until the deadline. */
void rendezvous_thread_await(const struct endpoint *endpoint, uint64_t deadline_ns);

bool rendezvous_thread_runs(const struct endpoint *endpoint);

/* Ends the server, if this process runs it, and waits briefly until it has given this error to the
 * connected ranks. */
void rendezvous_thread_fail(const struct endpoint *endpoint, const struct error *error);

/* Stops the server now, if this process runs it. Connected ranks see their connection close. */
void rendezvous_thread_cancel(const struct endpoint *endpoint);

#endif
