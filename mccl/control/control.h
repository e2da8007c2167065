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
#include "transport/ports/tcp/tcp_preface.h"

struct control;

/* What arrives for the data plane. These run on the control thread, and must not block. */
struct control_handlers {
  void *context;
  /* A TCP port has dialled this process. Returns whether the stream was accepted, for which it
   * copies the socket. */
  bool (*on_stream)(void *context, int socket, const uint8_t preface[TCP_PREFACE_BYTES]);
  void (*on_signal)(void *context, int process, const uint8_t *bytes, size_t size);
};

/* A collective over `bootstrap`, whose ranks become the numbers of the processes. From its return
 * on, any process's death reaches all others. `handlers` may be NULL. */
mcclResult_t control_start(struct bootstrap *bootstrap, const struct membership *membership,
                           const struct settings *settings, struct control **control,
                           const struct control_handlers *handlers);

/* The TCP port at which this process listens, or 0 if it has none. */
uint16_t control_tcp_port(const struct control *control);

enum { CONTROL_SIGNAL_MAX_BYTES = 512 };

/* Sends a few bytes to another process's on_signal, through others if need be. Signals may be lost
 * or reordered. The caller may hold any lock. */
void control_send_signal(struct control *control, int process, const void *bytes, size_t size);

/* Says goodbye, after any flood that is under way, and frees. Blocks for a bounded time. All groups
 * must have been closed, though references to them may remain. Accepts NULL. */
void control_stop(struct control *control);

/* Sends nothing, and adds no descriptor. All members must have opened a group before any of them
 * uses it. If a member has died, on_failure runs soon, perhaps before this returns. */
mcclResult_t control_group_open(struct control *control,
                                const struct control_group_options *options,
                                struct control_group **group);

#endif
