/* A doorbell: an abstract Unix datagram socket with a random name. It wakes its owner, and brings
 * it the host's segment. Nothing here waits for a peer. Close its descriptors with
 * fork_guard_close. */
#ifndef TRANSPORT_SHM_DOORBELL_H
#define TRANSPORT_SHM_DOORBELL_H

#include <stdint.h>

#include "crypto/keys.h"
#include "transport/os/error_text.h"

struct doorbell_name {
  uint64_t words[2];
};

/* The socket, or -1 with a reason. */
int doorbell_open(struct doorbell_name *name, struct error_text *reason);

void doorbell_ring(int own, const struct doorbell_name *name);
void doorbell_drain(int own);

/* Anyone can send to a doorbell, so a descriptor counts only if it comes with the job's token. When
 * these two fail for lack of descriptors, errno is EMFILE. */
bool doorbell_pass(const struct doorbell_name *name, int descriptor, const struct secret *token);
/* The descriptor that has been passed, or -1. */
int doorbell_take(int own, const struct secret *token);

#endif
