/* A communicator's own links, on the transports of its context. They need the communicator's lock.
 */
#ifndef MCCL_COMM_LINKS_H
#define MCCL_COMM_LINKS_H

#include "mccl/context/transports.h"
#include "mccl/exec/link_source.h"

struct links {
  struct transports *transports;
  struct network *network; /* NULL if all ranks share memory, and once it is closed */
  struct shm *shm;         /* NULL if this rank shares none, and once it is closed */
  struct topology topology;
  struct tuning tuning;
};

/* The struct starts as zero. Close and free it also if this fails. */
mcclResult_t links_open(struct links *links, struct transports *transports, int rank, int ranks,
                        const struct settings *settings);
void links_close(struct links *links);
void links_free(struct links *links);

struct link_source links_source(struct links *links);

static inline bool links_is_remote(const struct links *links, int peer) {
  return links->topology.host_of[peer] != links->topology.host_of[links->topology.rank];
}

#endif
