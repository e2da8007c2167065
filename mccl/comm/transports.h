/* A communicator's links: shared memory to the ranks of this host, and the network to the rest.
 *
 * One thread at a time may use it. */
#ifndef MCCL_COMM_TRANSPORTS_H
#define MCCL_COMM_TRANSPORTS_H

#include "mccl/bootstrap/bootstrap.h"
#include "mccl/exec/link_source.h"
#include "mccl/plan/tuning.h"
#include "transport/net/network.h"
#include "transport/shm/shm.h"

struct transports {
  struct network *network; /* NULL if all ranks share memory */
  struct shm *shm;         /* NULL if this rank shares none */
  int *member_of;          /* by rank: its number in `shm`, or -1 */
  struct topology topology;
  struct tuning tuning;
  bool oversubscribed; /* this machine has more ranks than cores for them */
};

/* A collective over `bootstrap`, on a zeroed fabric. Close it also if this fails. */
mcclResult_t transports_open(struct transports *transports, struct bootstrap *bootstrap,
                             const struct membership *membership, const struct settings *settings);
void transports_close(struct transports *transports);

struct link_source transports_link_source(struct transports *transports);

static inline bool transports_is_remote(const struct transports *transports, int peer) {
  return transports->member_of[peer] < 0;
}

/* Keeps acknowledging and resending until all is acknowledged, or the deadline. */
void transports_linger(struct transports *transports, uint64_t deadline_ns);

#endif
