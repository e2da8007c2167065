/* A communicator's group in the control plane, which control_group_open makes. Any thread may call,
 * and nothing blocks unless it says so. The functions are in group_table.c. */
#ifndef MCCL_CONTROL_GROUP_H
#define MCCL_CONTROL_GROUP_H

#include "mccl/base/error.h"
#include "mccl/bootstrap/bootstrap.h"
#include "mccl/control/consensus.h"
#include "mccl/control/peers.h"

/* What a rank says of itself when asked. The control plane carries it unread. */
struct control_report {
  uint64_t words[REPORT_WORDS];
  bool is_relayed; /* set on arrival: there is no direct connection to the rank */
};

/* Called on the control thread while the group is open. They must not block, nor call the control
 * plane. Their ranks are the group's. */
struct control_hooks {
  void *context;
  /* A rank died ("rank 2 (node7, pid 311) died ...", mcclRemoteError), or flooded this error. */
  void (*on_failure)(void *context, const struct error *error);
  void (*describe)(void *context, struct control_report *report);
  /* The answer to control_ask. `report` is NULL if the rank has left: it closed the group or said
   * goodbye, or nothing listens at its address any more. */
  void (*on_report)(void *context, int rank, const struct control_report *report);
  /* For how long a member's host may be silent before it counts as dead. NULL: for ever. */
  uint64_t (*host_timeout_ns)(void *context);
  /* Runs several times a second while a member's host has been silent for at least
   * LIVENESS_LEAST_TIMEOUT_NS. It may be NULL. */
  void (*on_silence)(void *context);
};

struct control_group_options {
  uint64_t id; /* the same on all members, and never used twice in a context */
  int rank, ranks;
  const int *process_of; /* by rank; it is copied. NULL: each rank is the process of that number. */
  /* By rank, each process's own id for the group; it is copied. NULL: all use `id`. */
  const uint32_t *group_id_of;
  struct control_hooks hooks;
};

struct control_group;

/* Leaves the group, ends a waiting control_agree, and drops the opener's reference. A flood that is
 * under way goes on. No hook runs after this returns: it waits for one that is running, so the
 * caller must not hold a lock that a hook takes. It also waits, for a bounded time, until the
 * neighbouring processes have been told. Accepts NULL. */
void control_group_close(struct control_group *group);

/* A reference keeps the group's memory alive past control_group_close and control_stop. */
void control_group_ref(struct control_group *group);
void control_group_unref(struct control_group *group);

/* Tells the group's other ranks, unless the group has failed already. */
void control_flood(struct control_group *group, const struct error *error);

/* The same, but it waits, for a bounded time, until the error has been sent. The caller must not
 * hold a lock that a hook takes. */
void control_flood_and_wait(struct control_group *group, const struct error *error);

/* Asks for a rank's report. A rank that is stopped or cut off does not answer. */
void control_ask(struct control_group *group, int rank);

/* One round of consensus among `voters`, which include this rank. It works in a failed group too.
 * It blocks until all voters have called or are gone, or until the first caller's timeout. Only the
 * hook, a close or a lack of memory makes it fail. One thread at a time may call for a set of
 * voters. */
mcclResult_t control_agree(struct control_group *group, const struct consensus_group *voters,
                           const struct vote *vote, uint64_t timeout_ns,
                           struct waiting_hook waiting, struct decision *decision);

/* The lowest of these ranks that is known here to have died, left or fallen silent, or -1. */
int control_first_gone(struct control_group *group, const struct rank_set *among);

/* Whether the rank is known here to have died or fallen silent. One that has left is not dead. */
bool control_is_dead(const struct control_group *group, int rank);

bool control_shares_host(const struct control_group *group, int rank, int other);

/* Whether this rank can open a connection to that one's host. A call starts to find out, so call
 * again while the answer is pending. The answer "no" may still turn to "yes". */
enum dial_answer control_can_dial(struct control_group *group, int rank);

/* The path between this rank's host and that one's is cut, so both cannot stay. Later decisions
 * list the members on one of the two: that with fewer members, or else that with higher ranks. */
void control_exclude_one_side(struct control_group *group, int rank);

/* Whether there were other ranks, and all are known to be gone. Each call also starts a check, so a
 * caller that waits for the other ranks should call now and then. */
bool control_is_deserted(struct control_group *group);

#endif
