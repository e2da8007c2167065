/* The control plane of a context: it notices deaths, spreads failures, and carries questions
 * between processes, on one thread of its own. Nothing in it depends on process 0.
 *
 * Each communicator of the context uses it through a group, which has its own ranks and fails on
 * its own. Any thread may call, and nothing blocks unless it says so. A forked child keeps none of
 * its descriptors. */
#ifndef MCCL_CONTROL_CONTROL_H
#define MCCL_CONTROL_CONTROL_H

#include "mccl/bootstrap/bootstrap.h"
#include "mccl/control/consensus.h"
#include "mccl/control/group_options.h"

struct control;
struct control_group;

/* A collective over `bootstrap`, whose ranks become the numbers of the processes. From its return
 * on, any process's death reaches all others. */
mcclResult_t control_start(struct bootstrap *bootstrap, const struct membership *membership,
                           const struct settings *settings, struct control **control);

/* Says goodbye, after any flood that is under way, and frees. Blocks for a bounded time. All groups
 * must have been closed, though references to them may remain. Accepts NULL. */
void control_stop(struct control *control);

/* Sends nothing, and adds no descriptor. All members must have opened a group before any of them
 * uses it. If a member has died, on_failure runs soon, perhaps before this returns. */
mcclResult_t control_group_open(struct control *control,
                                const struct control_group_options *options,
                                struct control_group **group);

/* Leaves the group, ends a waiting control_agree, and drops the opener's reference. A flood that is
 * under way goes on. No hook runs after this returns: it waits for one that is running, so the
 * caller must not hold a lock that a hook takes. Accepts NULL. */
void control_group_close(struct control_group *group);

/* A reference keeps the group's memory alive past control_group_close and control_stop. */
void control_group_ref(struct control_group *group);
void control_group_unref(struct control_group *group);

/* Tells the group's other ranks, unless the group has failed already. */
void control_flood(struct control_group *group, const struct error *error);

/* Asks for a rank's report. A rank that is stopped or cut off does not answer. */
void control_ask(struct control_group *group, int rank);

/* One round of consensus among `voters`, which include this rank. It works in a failed group too.
 * It blocks until all voters have called or are gone, or until the first caller's timeout. Only the
 * hook, a close or a lack of memory makes it fail. One thread at a time may call for a set of
 * voters. */
mcclResult_t control_agree(struct control_group *group, const struct consensus_group *voters,
                           const struct vote *vote, uint64_t timeout_ns,
                           struct waiting_hook waiting, struct decision *decision);

/* The lowest of these ranks that is known here to have died or left, or -1. */
int control_first_gone(struct control_group *group, const struct rank_set *among);

/* Whether there were other ranks, and all are known to be gone. Each call also starts a check, so a
 * caller that waits for the other ranks should call now and then. */
bool control_is_deserted(struct control_group *group);

#endif
