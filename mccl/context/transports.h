/* A context's transports: shared memory to the processes of this host, and the network to the rest.
 *
 * A process is a rank of the communicator with which the context was started. The context owns the
 * transports, and opens and closes them from one thread. */
#ifndef MCCL_CONTEXT_TRANSPORTS_H
#define MCCL_CONTEXT_TRANSPORTS_H

#include "mccl/base/fair_lock.h"
#include "mccl/bootstrap/bootstrap.h"
#include "mccl/context/signalling.h"
#include "mccl/plan/tuning.h"
#include "transport/net/network.h"
#include "transport/shm/shm.h"

struct transports {
  /* These are constant after start-up. */
  struct signalling *signalling;
  struct network *network; /* NULL if all processes share memory */
  struct shm *shm;         /* NULL if this process shares none */
  int *leaders;            /* by process: the lowest process with which it shares memory */
  int *member_of;          /* by process: its number in `shm`, or -1 */
  bool oversubscribed;     /* This machine has more processes than cores for them. */
  struct job_conditions conditions;
  int threads; /* the most that every process can give to one large call */

  /* Whoever uses the network holds this. It is also the lock of every communicator that does. */
  struct fair_lock network_lock;
  atomic_int network_drivers; /* the callers that are waiting on such a communicator */
};

/* A collective over `bootstrap`, on a zeroed struct. Close it also if this fails. */
mcclResult_t transports_open(struct transports *transports, struct signalling *signalling,
                             struct bootstrap *bootstrap, const struct membership *membership,
                             const struct settings *settings);
void transports_close(struct transports *transports);

/* The options of a stripe's network. They point into `settings`. */
struct network_options transports_network_options(const struct transports *transports,
                                                  const struct membership *membership,
                                                  const struct settings *settings, int stripe);
/* A collective over `bootstrap`, which tells each process's network where the others' are. */
mcclResult_t transports_join(struct network *network, const struct net_address *own,
                             struct bootstrap *bootstrap, const struct membership *membership);

/* Keeps acknowledging and resending until all is acknowledged, or until the deadline. */
void transports_linger(struct network *network, uint64_t deadline_ns);
/* Lingers, and then frees the network's ports. With a deadline of 0 it sends nothing. */
void transports_leave_network(struct transports *transports, uint64_t deadline_ns);

#endif
