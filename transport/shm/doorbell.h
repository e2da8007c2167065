/* A doorbell is an abstract Unix datagram socket with a random name. Peers use it to wake its
 * owner, and to pass it the descriptor of the host's shared segment. No call waits for a peer, and
 * any thread may call. The caller closes the descriptors with fork_guard_close. */
#ifndef TRANSPORT_SHM_DOORBELL_H
#define TRANSPORT_SHM_DOORBELL_H

#include <stdint.h>

#include "crypto/keys.h"
#include "transport/os/error_text.h"

struct doorbell_name {
  uint64_t words[2];
};

/* Returns the socket. On failure, returns -1 and sets `reason`. */
int doorbell_open(struct doorbell_name *name, struct error_text *reason);

void doorbell_ring(int own, const struct doorbell_name *name);
void doorbell_drain(int own);
/* Returns true only if it is certain that the doorbell's owner has closed it, or has died. It wakes
 * nobody. */
bool doorbell_is_closed(const struct doorbell_name *name, const struct doorbell_name *own_name);

/* Anyone can send to a doorbell, so a descriptor is accepted only if it comes with the job's token.
 * When this or doorbell_take fails for lack of descriptors, errno is EMFILE. */
bool doorbell_pass(const struct doorbell_name *name, int descriptor, const struct secret *token);
/* Returns the descriptor that has been passed, or -1. */
int doorbell_take(int own, const struct secret *token);

#endif
