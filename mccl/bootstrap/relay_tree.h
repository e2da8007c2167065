/* The rendezvous server's record of which rank relays for which (see relay.h). Ranks in the
 * server's network namespace form one tree, and the others a second, because only those know an
 * address at which other hosts reach them. It does no I/O. */
#ifndef MCCL_BOOTSTRAP_RELAY_TREE_H
#define MCCL_BOOTSTRAP_RELAY_TREE_H

#include <mccl.h>
#include <stdbool.h>

enum { NO_PARENT = -1 };

/* It starts as zero. */
struct relay_tree {
  /* Ranks become parents in the order of their offers, which keeps the tree shallow. */
  struct relay_queue {
    int16_t ranks[MCCL_MAX_RANKS];
    int first, end;
    int children; /* of the first */
    int roots;    /* offers from ranks that have no parent */
  } local, remote;
};

/* Returns the parent for a rank that has just joined, or NO_PARENT. */
int relay_tree_place(struct relay_tree *tree, bool is_local);
/* Records that a rank has found its place, and can take children. At most once for each rank. */
void relay_tree_offer(struct relay_tree *tree, bool is_local, int rank, bool has_parent);
/* Gives no more children to a rank that one of them could not reach. */
void relay_tree_withdraw(struct relay_tree *tree, bool is_local, int rank);

#endif
