/* The operations that every transport offers. Shared memory and the network both implement them.
 *
 * A transport connects the processes of one context. All communicators of that context share it,
 * and each has a link group: its own links, with their own flow control, which it opens and closes
 * without disturbing the others. No call blocks, and a transport has no thread of its own. */
#ifndef TRANSPORT_TRANSPORT_H
#define TRANSPORT_TRANSPORT_H

#include <poll.h>

#include "transport/link.h"
#include "transport/os/error_text.h"

enum { TRANSPORT_MAX_DESCRIPTORS = 32 };

struct transport {
  const struct transport_ops *ops;
};

struct link_group {
  const struct transport_ops *ops;
  /* Set when a link cannot go on for a reason on this host, such as a lack of memory. The link then
   * acts as if it were full and empty. The text lasts as long as the group. */
  const struct error_text *failure;
};

/* How far the slowest of a group's committed messages has got. A later value is less far. */
enum backlog {
  BACKLOG_NONE,
  BACKLOG_UNACKNOWLEDGED,
  BACKLOG_UNSENT /* It waits to be sent, or sent again. */
};

struct link_group_options {
  /* The name under which peers address this process's end of the group. It is below 2^31, and a
   * process never uses one twice. Each process has its own for the same communicator. */
  uint32_t id;
  struct link_capacity capacity[CHANNEL_COUNT]; /* the same on all members */

  /* Only shared memory reads the rest. */
  int member, members; /* among the group's processes on this host */
  uint64_t region;     /* from shm_reserve_region, on the first of them */
};

/* The other end of a link. */
struct link_peer {
  int process;       /* its number in the transport */
  uint32_t group_id; /* its `id` for this group */
  int member;        /* its `member` in this group, on shared memory */
};

/* On the network, one thread at a time may use the transport and all its groups and links. On
 * shared memory, one thread at a time may use each group and its links. */
struct transport_ops {
  /* From now on, what peers send to this id is accepted, even before the link to them is opened.
   * No peer sends before that. On failure, returns NULL and sets `reason`. */
  struct link_group *(*open_group)(struct transport *transport,
                                   const struct link_group_options *options,
                                   struct error_text *reason);
  /* Frees the group and its links, none of which may still use a caller's buffer. Whatever arrives
   * for it later is dropped, and its senders stop sending. With `reset`, messages that have not
   * been delivered are dropped too. Without, the transport goes on delivering them. */
  void (*close_group)(struct link_group *group, bool reset);
  /* Returns the group's link to `peer`, which the first call makes. On failure, returns NULL and
   * sets `reason`. */
  struct link *(*open_link)(struct link_group *group, struct link_peer peer,
                            enum link_channel channel, struct error_text *reason);
  /* Makes sure that peers learn of what has been committed and released. Call it after a round of
   * work on the group's links, and before waiting. */
  void (*flush)(struct link_group *group);
  enum backlog (*group_backlog)(const struct link_group *group);

  /* Does a bounded amount of receiving, timer work and sending, for all groups. Returns whether any
   * packet came or went. */
  bool (*poll)(struct transport *transport);
  /* Whether any committed data waits to be sent, or sent again. */
  bool (*has_backlog)(const struct transport *transport);
  /* Whether all committed data is acknowledged, and no acknowledgement waits to be sent. */
  bool (*is_settled)(const struct transport *transport);
  /* Sends the acknowledgements that were waiting for data to carry them. */
  void (*send_delayed)(struct transport *transport);
  /* Says what to sleep on before the next `poll`. Returns the number of descriptors and sets the
   * deadline, which may be NEVER_NS or in the past. Another thread may use the transport during the
   * sleep itself. Delayed acknowledgements stay delayed: each would wake a peer for nothing. */
  int (*prepare_sleep)(struct transport *transport, struct pollfd fds[TRANSPORT_MAX_DESCRIPTORS],
                       uint64_t *deadline_ns);

  /* Whether `process`, to which a link has been opened, has answered and is not silent now. If not,
   * `reason` says what was tried and how to fix it. */
  bool (*reaches)(struct transport *transport, int process, struct error_text *reason);
  /* How `process` is reached: "shm", "udp", "tcp" or "verbs". */
  const char *(*kind_name)(const struct transport *transport, int process);

  /* Frees the transport without sending anything. Its groups must have been closed. */
  void (*close)(struct transport *transport);
};

static inline bool transport_poll(struct transport *transport) {
  return transport->ops->poll(transport);
}

static inline void transport_send_delayed(struct transport *transport) {
  transport->ops->send_delayed(transport);
}

static inline void transport_close(struct transport *transport) {
  transport->ops->close(transport);
}

#endif
