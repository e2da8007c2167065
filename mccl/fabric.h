/* A communicator's links: shared memory to the ranks of this host, and the network to the rest.
 *
 * One thread at a time may use it. */
#ifndef MCCL_FABRIC_H
#define MCCL_FABRIC_H

#include "mccl/bootstrap/bootstrap.h"
#include "mccl/link_source.h"
#include "mccl/tuning.h"
#include "transport/network.h"
#include "transport/shm/shm.h"

struct fabric {
  struct network *network; /* NULL if all ranks share memory */
  struct shm *shm;         /* NULL if this rank shares none */
  int *member_of;          /* by rank: its number in `shm`, or -1 */
  struct shape shape;
  struct tuning tuning;
  bool crowded; /* this machine has more ranks than cores for them */
};

/* A collective over `bootstrap`, on a zeroed fabric. Close it also if this fails. */
mcclResult_t fabric_open(struct fabric *fabric, struct bootstrap *bootstrap,
                         const struct membership *membership, const struct settings *settings);
void fabric_close(struct fabric *fabric);

struct link_source fabric_link_source(struct fabric *fabric);

static inline bool fabric_is_remote(const struct fabric *fabric, int peer) {
  return fabric->member_of[peer] < 0;
}

/* Keeps acknowledging and resending until all is acknowledged, or the deadline. */
void fabric_linger(struct fabric *fabric, uint64_t deadline_ns);

#endif
