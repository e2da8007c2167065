/* The rendezvous server's record of the ranks that have joined, and its checks of a newcomer. It
 * does no I/O. */
#ifndef MCCL_BOOTSTRAP_ROSTER_H
#define MCCL_BOOTSTRAP_ROSTER_H

#include "mccl/bootstrap/relay_tree.h"
#include "mccl/oob/rank_names.h"

struct rank_slot {
  bool taken, contributed;
  bool is_local;  /* it came through the Unix socket */
  bool is_moving; /* it has not answered its referral */
  int parent;     /* the rank that relays for it, or NO_PARENT */
  struct hello hello;
};

/* It starts as zero, but for `old_ranks`. Its owner frees `slots`. */
struct roster {
  int old_ranks;           /* the size of the communicator that is to grow, or 0 */
  struct rank_slot *slots; /* from the first hello on */
  const struct hello *first;
  int ranks, joined, moving;
  struct relay_tree tree;
};

/* Raises an error if the newcomer disagrees with the id or with earlier ranks. The first that
 * passes decides the number of ranks. */
mcclResult_t roster_check(struct roster *roster, const struct hello *hello);
/* Returns false, and records nothing, if the rank is taken or out of range. */
bool roster_add(struct roster *roster, const struct hello *hello, bool is_local);

static inline struct rank_text roster_name(const struct roster *roster, int rank) {
  return rank_name(rank, &roster->slots[rank].hello.process);
}

#endif
