/* A communicator's control plane: it notices deaths, spreads the first failure, and carries
 * questions between ranks, on a thread of its own. Nothing in it depends on rank 0.
 *
 * Any thread may call, and nothing blocks unless it says so. A forked child keeps none of its
 * descriptors. */
#ifndef MCCL_CONTROL_CONTROL_H
#define MCCL_CONTROL_CONTROL_H

#include "mccl/base/error.h"
#include "mccl/bootstrap/bootstrap.h"
#include "mccl/control/consensus.h"

/* What a rank says of itself when asked. The control plane carries it unread. */
struct control_report {
  uint64_t words[8];
};

/* Called on the control thread, from control_start until control_stop returns. They must not block,
 * nor call the control plane. */
struct control_hooks {
  void *context;
  /* A rank died ("rank 2 (node7, pid 311) died ...", mcclRemoteError), or flooded this error. */
  void (*on_failure)(void *context, const struct error *error);
  void (*describe)(void *context, struct control_report *report);
  /* The answer to control_ask. `report` is NULL if the rank has left: it said goodbye, or nothing
   * listens at its address any more. */
  void (*on_report)(void *context, int rank, const struct control_report *report);
};

struct control;

/* A collective over `bootstrap`. From its return on, any rank's death reaches all others. */
mcclResult_t control_start(struct bootstrap *bootstrap, const struct membership *membership,
                           const struct settings *settings, const struct control_hooks *hooks,
                           struct control **control);

/* Tells all other ranks, unless a failure has been spread already. */
void control_flood(struct control *control, const struct error *error);

/* Asks for a rank's report. A rank that is stopped or cut off does not answer. */
void control_ask(struct control *control, int rank);

/* One round of consensus among `group`, which includes this rank. It works on a failed communicator
 * too. It blocks until all members have called or are gone, or until the first caller's timeout.
 * Only the hook or a lack of memory makes it fail. One thread at a time may call for a group. */
mcclResult_t control_agree(struct control *control, const struct consensus_group *group,
                           const struct vote *vote, uint64_t timeout_ns,
                           struct waiting_hook waiting, struct decision *decision);

/* The lowest of these ranks that is known here to have died or left, or -1. */
int control_first_gone(struct control *control, const struct rank_set *among);

/* Whether there were other ranks, and all are gone. Repairing the ring discovers this. */
bool control_is_deserted(const struct control *control);

/* Says goodbye, after any flood that is under way, and frees. Blocks for a bounded time. */
void control_stop(struct control *control);

/* A reference keeps the memory alive past control_stop, which then ends a waiting control_agree. */
void control_ref(struct control *control);
void control_unref(struct control *control);

#endif
