/* The meetings that this process holds, each on a thread that ends with it. They are known by their
 * endpoint's name. Any thread may call; those that wait must not hold the guard. */
#ifndef MCCL_BOOTSTRAP_RENDEZVOUS_THREAD_H
#define MCCL_BOOTSTRAP_RENDEZVOUS_THREAD_H

#include "mccl/bootstrap/rendezvous_address.h"

/* The arguments are those of rendezvous_server_open. */
mcclResult_t rendezvous_thread_start(struct rendezvous_address *venue, uint64_t timeout_ns,
                                     bool *taken);

/* Waits until this process holds no such meeting, or until the deadline. */
void rendezvous_thread_await(const struct endpoint *endpoint, uint64_t deadline_ns);

/* Ends the meeting now, if this process holds it. Ranks that are there see it close. */
void rendezvous_thread_cancel(const struct endpoint *endpoint);

#endif
