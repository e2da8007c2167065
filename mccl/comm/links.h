/* A communicator's link groups on one stripe of its context. Those of stripe 0 need the
 * communicator's lock, and the others their stripe's. */
#ifndef MCCL_COMM_LINKS_H
#define MCCL_COMM_LINKS_H

#include "mccl/comm/members.h"
#include "mccl/exec/link_source.h"
#include "mccl/observe/page.h"

/* Each pointer but the first is NULL if no rank is reached that way, and once it is closed. */
struct links {
  const struct members *members;
  struct transport *network;
  struct link_group *remote; /* on `network` */
  struct link_group *local;  /* on shared memory */
  uint64_t next_listing_ns;  /* of the paths */
};

/* `network` may be NULL if no rank is remote. The struct starts as zero. Close it also if this
 * fails. */
mcclResult_t links_open(struct links *links, const struct members *members,
                        const struct tuning *tuning, struct network *network, uint64_t region);
/* With `reset`, messages that have not been delivered are dropped. */
void links_close(struct links *links, bool reset);

struct link_source links_source(struct links *links);

/* Makes sure that peers on this host learn of what has been committed and released. */
static inline void links_flush_local(struct links *links) {
  if (links->local) links->local->ops->flush(links->local);
}

/* Returns why a link cannot go on, or NULL if all can. */
static inline const struct error_text *links_failure(const struct links *links) {
  if (links->local && links->local->failure) return links->local->failure;
  return links->remote ? links->remote->failure : NULL;
}

static inline enum backlog links_backlog(const struct links *links) {
  return links->remote ? links->remote->ops->group_backlog(links->remote) : BACKLOG_NONE;
}

/* Whether `rank` answers. If not, `reason` says what was tried. */
bool links_reach(const struct links *links, int rank, struct error_text *reason);
struct peer_counts links_count_peers(const struct links *links);
/* Lists the network paths to the other ranks, or else those with the most recent packets. */
struct path_list links_list_paths(const struct links *links);
/* Returns whether a periodic check should list them now, and if so, counts that as done. */
bool links_claim_listing(struct links *links, uint64_t now_ns);

#endif
