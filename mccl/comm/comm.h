/* A communicator: it owns the parts in this folder, and ends them in the right order.
 *
 * Each part has its own state, and points only to parts that are listed before it here. */
#ifndef MCCL_COMM_COMM_H
#define MCCL_COMM_COMM_H

#include "mccl/base/process.h"
#include "mccl/comm/config.h"
#include "mccl/comm/growth.h"
#include "mccl/comm/operators.h"
#include "mccl/comm/watchdog.h"
#include "mccl/control/majority.h"

struct mcclComm {
  /* These are constant after start-up. */
  int rank, ranks;
  unsigned generation; /* of the process that made it */
  struct config config;
  uint64_t default_timeout_ns; /* from MCCL_TIMEOUT */

  atomic_int references;
  atomic_bool ended; /* A destroy or an abort has claimed the creator's reference. */
  struct exit_hook exit_hook;

  struct context *context;
  struct health health;
  struct recorder recorder;
  struct members members;
  struct links links;
  struct control_group *control; /* It needs health.lock, and is NULL once closed. */
  struct majority majority;      /* It needs health.lock. */
  struct operators operators;
  struct growth growth;
  struct progress progress;
  struct watchdog watchdog;
};

/* Makes a communicator with one reference and no ranks yet. */
mcclResult_t comm_create(struct mcclComm **out, const struct config *config,
                         const struct settings *settings);
/* The communicator takes over one user of `context`. */
static inline void comm_use_context(struct mcclComm *comm, struct context *context) {
  comm->context = comm->progress.context = context;
}

/* Opens this rank's end, and sends nothing. `offers` are by rank, and it takes over this rank's. No
 * member may use the communicator until all have opened it. */
mcclResult_t comm_open(struct mcclComm *comm, int rank, int ranks, const struct link_offer *offers,
                       const struct settings *settings);
/* One of these two ends the making of a communicator. The first readies it for the program. The
 * second closes and frees it, and keeps this thread's error message. */
void comm_publish(struct mcclComm *comm);
void comm_discard(struct mcclComm *comm);

/* Raises an error for NULL, and for a communicator that was made before a fork. */
mcclResult_t comm_check(const struct mcclComm *comm);
/* Whether that check would pass. */
bool comm_is_valid(const struct mcclComm *comm);

/* A reference keeps the memory alive past mcclCommDestroy, but not the links. */
static inline void comm_ref(struct mcclComm *comm) { comm->references++; }
void comm_unref(struct mcclComm *comm);

/* The config that a child inherits, with the timeout as it is now. */
struct config comm_inherited_config(const struct mcclComm *comm);

/* Ends its calls and links, once. If it is its context's last, unacknowledged data has until
 * `linger_until_ns`. */
void comm_close(struct mcclComm *comm, uint64_t linger_until_ns);

#endif
