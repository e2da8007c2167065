/* Start-up of one rank in a new context, from the rendezvous to links that are known to work.
 * Any thread may call. */
#ifndef MCCL_COMM_JOIN_H
#define MCCL_COMM_JOIN_H

#include "mccl/bootstrap/bootstrap.h"
#include "mccl/comm/config.h"

/* In a large job, a rank checks only its paths to this many neighbours on each side. */
enum { JOIN_CHECKED_EACH_WAY = 16 };

struct join_options {
  const mcclUniqueId *id; /* NULL: as the launcher's variables say */
  int rank, ranks;
  enum role role;
  bool is_voted_on; /* as in bootstrap_options */
  struct config config;
  struct waiting_hook waiting; /* asked besides the config's `interrupted` */
};

/* Blocks until all ranks have joined. The caller owns `*out`, which is NULL after an error. */
mcclResult_t join_comm(mcclComm_t *out, const struct join_options *options);

/* Makes the id, and starts the rendezvous server, for a communicator that is made from `parent`. */
mcclResult_t join_make_child_id(mcclComm_t parent, mcclUniqueId *id);

#endif
