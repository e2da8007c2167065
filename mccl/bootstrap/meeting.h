/* The centre of the star. It seats the ranks, hands out the communicator's secret, and answers
 * their all-gathers, until one of them leaves or something fails; it then tells all the others.
 * It lives on a loop; meeting_host.h gives it one. */
#ifndef MCCL_BOOTSTRAP_MEETING_H
#define MCCL_BOOTSTRAP_MEETING_H

#include "mccl/bootstrap/loop.h"
#include "mccl/bootstrap/venue.h"

struct meeting;

/* Starts to listen, and writes the port back. `timeout_ns` is the wait for the first rank; after
 * that the ranks' own timeouts count. `taken` is as for listener_open. */
mcclResult_t meeting_open(struct loop *loop, struct venue *venue, uint64_t timeout_ns,
                          struct meeting **meeting, bool *taken);
/* Accepts NULL. */
void meeting_close(struct meeting *meeting);

/* Whether everyone has been told all there is to tell. */
bool meeting_is_over(const struct meeting *meeting);

#endif
