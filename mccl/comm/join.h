/* Start-up of one rank in a new context, from the rendezvous to links that are known to work. */
#ifndef MCCL_COMM_JOIN_H
#define MCCL_COMM_JOIN_H

#include "mccl/bootstrap/bootstrap.h"
#include "mccl/comm/config.h"

struct join_options {
  const mcclUniqueId *id; /* NULL: as the launcher's variables say */
  int rank, ranks;
  struct config config;
  struct waiting_hook waiting; /* asked besides the config's `interrupted` */
};

/* Blocks until all ranks have joined. `*out` is NULL after an error. */
mcclResult_t join_comm(mcclComm_t *out, const struct join_options *options);

/* For a communicator that is made from `parent`. */
mcclResult_t join_make_child_id(mcclComm_t parent, mcclUniqueId *id);

#endif
