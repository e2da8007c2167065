/* A communicator: it owns the parts in this folder, and ends them in the right order.
 *
 * Each part has its own state, and points only to parts that are listed before it here. */
#ifndef MCCL_COMM_COMM_H
#define MCCL_COMM_COMM_H

#include "mccl/base/process.h"
#include "mccl/comm/config.h"
#include "mccl/comm/operators.h"
#include "mccl/comm/watchdog.h"

struct mcclComm {
  /* These are constant after start-up. */
  int rank, ranks;
  unsigned generation; /* of the process that made it */
  bool one_machine;
  union address route; /* as in its membership */
  struct config config;

  atomic_int references;
  atomic_bool ended; /* A destroy or an abort has claimed the creator's reference. */
  struct exit_hook exit_hook;

  struct context *context; /* Start-up sets it, under health.lock. */
  struct health health;
  struct recorder recorder;
  struct links links;
  struct control *control_plane;
  struct control_group *control; /* It needs health.lock, and is NULL once closed. */
  struct operators operators;
  struct progress progress;
  struct watchdog watchdog;

  struct settings settings;
};

/* Makes a communicator with one reference and no ranks yet. A bad setting is an error. */
mcclResult_t comm_create(struct mcclComm **out, const struct config *config);

/* Raises an error for NULL, and for a communicator that was made before a fork. */
mcclResult_t comm_check(const struct mcclComm *comm);

/* A reference keeps the memory alive past mcclCommDestroy, but not the links. */
static inline void comm_ref(struct mcclComm *comm) { comm->references++; }
void comm_unref(struct mcclComm *comm);

/* The config that a child inherits, with the timeout as it is now. */
struct config comm_inherited_config(const struct mcclComm *comm);

/* Ends its calls, threads and links, once. Unacknowledged data has until `linger_until_ns`. */
void comm_close(struct mcclComm *comm, uint64_t linger_until_ns);

#endif
