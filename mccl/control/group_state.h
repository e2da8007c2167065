/* One communicator's part of the control plane: its failure, its questions and its consensus.
 *
 * A process that closes a group tells only the processes to which it has a connection, which need
 * not be members. If it dies later, they pass that on with the news of its death, and the group
 * does not fail. A process answers any message for a group that it does not have by saying that it
 * has left.
 *
 * A rank that learns of a failure sends it to every member to which it has a connection, and makes
 * sure that it reaches the nearest remaining member on either side. A member confirms a failure by
 * sending its own. So a flood passes a stopped member, and never depends on other processes.
 *
 * A member whose host has been silent for the group's host timeout is lost: it counts as dead for
 * good, in this group alone. If it comes back it is told so, and counts the teller as dead too. */
#ifndef MCCL_CONTROL_GROUP_STATE_H
#define MCCL_CONTROL_GROUP_STATE_H

#include <pthread.h>
#include <stdatomic.h>

#include "mccl/control/consensus_service.h"
#include "mccl/control/group.h"
#include "mccl/control/liveness.h"
#include "mccl/control/router.h"
#include "transport/os/clock.h"

/* When a process or a rank has gone, wait this long before acting on it. By then an orderly
 * shutdown is over, and if it left because of a failure, the failure message has arrived. */
#define CONTROL_SETTLE_NS (100 * NS_PER_MS)

/* The parts of the control plane that all groups use. */
struct group_context {
  struct peers *peers;
  struct router *router;
  struct liveness *liveness;
};

struct group_member {
  int process;
  uint32_t group_id; /* that process's own id for the group */
  /* The peers_epoch in which it was sent a query that is still open, the failure, and the latest
   * consensus message; else 0. */
  uint8_t query_epoch, failure_epoch, consensus_epoch;
  bool gone : 1, is_lost : 1, wants_report : 1, has_failed : 1;
  /* Other threads may read these three. */
  uint64_t host;
  atomic_bool is_dead; /* It died or its host fell silent, while it was a member. */
  _Atomic enum dial_answer dial_answer;
};

/* What other threads want the control thread to do. */
struct group_requests {
  struct error to_flood;
  struct rank_set to_ask, to_dial;
  bool check_desertion;
  bool close; /* it follows group_state_close, and is never taken back */
};

struct group_state {
  uint64_t id;
  int rank, ranks;
  struct consensus_service *service;
  atomic_bool deserted;

  pthread_mutex_t hook_lock; /* held while a hook runs, and to set `closed` */
  struct control_hooks hooks;
  atomic_bool closed;

  /* Only the control thread uses the rest. */
  struct peers *peers;
  struct router *router;
  struct liveness *liveness;
  struct group_member *members;
  unsigned departures_seen;
  int gone_count;
  uint64_t settled_ns;
  struct error failure; /* mcclSuccess until the first */
  bool floods;          /* the failure is not a death, of which the whole context hears anyway */
  bool checks_desertion;
  uint64_t give_up_ns; /* on the flood of a closed group; 0 until the close has been seen */
  bool needs_connection;
};

/* What a group needs after group_state_serve. */
struct group_needs {
  enum { GROUP_IDLE, GROUP_WAITING, GROUP_FINISHED } state;
  uint64_t due_ns; /* a waiting group is served by then, and whenever a peer's state changes */
};

/* Any thread may call these three. The first returns false without memory. */
bool group_state_init(struct group_state *group, const struct group_context *context,
                      const struct control_group_options *options);
void group_state_close(struct group_state *group);
void group_state_free(struct group_state *group);

/* Handles a message with this group's id. The group must then be served. */
void group_state_receive(struct group_state *group, int process, const struct message *message);
/* Answers a message for a group that this process does not have. */
void group_state_refuse(struct router *router, int process, const struct message *message);

/* Call it also when a process has gone, and while one is silent. Only a closed group finishes. */
struct group_needs group_state_serve(struct group_state *group,
                                     const struct group_requests *requests);

#endif
