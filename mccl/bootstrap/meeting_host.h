/* The meetings that this process holds, each on a thread that ends with it. They are known by their
 * endpoint's name. Any thread may call; those that wait must not hold the guard. */
#ifndef MCCL_BOOTSTRAP_MEETING_HOST_H
#define MCCL_BOOTSTRAP_MEETING_HOST_H

#include "mccl/bootstrap/venue.h"

/* The arguments are those of meeting_open. */
mcclResult_t meeting_host_start(struct venue *venue, uint64_t timeout_ns, bool *taken);

/* Waits until this process holds no such meeting, or until the deadline. */
void meeting_host_await(const struct endpoint *endpoint, uint64_t deadline_ns);

/* Ends the meeting now, if this process holds it. Ranks that are there see it close. */
void meeting_host_cancel(const struct endpoint *endpoint);

#endif
