/* The control plane of a context: it notices deaths, spreads failures, and carries questions
 * between processes, on one thread of its own. Nothing in it depends on process 0.
 *
 * Each communicator of the context uses it through a group, which has its own ranks and fails on
 * its own. Any thread may call, and nothing blocks unless it says so. A forked child keeps none of
 * its descriptors. */
#ifndef MCCL_CONTROL_CONTROL_H
#define MCCL_CONTROL_CONTROL_H

#include "mccl/bootstrap/bootstrap.h"
#include "mccl/control/group.h"

struct control;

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

#endif
