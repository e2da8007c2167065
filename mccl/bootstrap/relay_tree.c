#include "mccl/bootstrap/relay_tree.h"

#include "mccl/bootstrap/relay.h"

static struct relay_queue *queue_of(struct relay_tree *tree, bool is_local) {
  return is_local ? &tree->local : &tree->remote;
}

static void drop_first(struct relay_queue *queue) {
  queue->first++;
  queue->children = 0;
}

int relay_tree_place(struct relay_tree *tree, bool is_local) {
  struct relay_queue *queue = queue_of(tree, is_local);
  if (queue->roots < RELAY_MAX_CHILDREN || queue->first == queue->end) return NO_PARENT;
  int parent = queue->ranks[queue->first];
  if (++queue->children == RELAY_MAX_CHILDREN) drop_first(queue);
  return parent;
}

void relay_tree_offer(struct relay_tree *tree, bool is_local, int rank, bool has_parent) {
  struct relay_queue *queue = queue_of(tree, is_local);
  queue->ranks[queue->end++] = (int16_t)rank;
  queue->roots += !has_parent;
}

void relay_tree_withdraw(struct relay_tree *tree, bool is_local, int rank) {
  struct relay_queue *queue = queue_of(tree, is_local);
  if (queue->first < queue->end && queue->ranks[queue->first] == rank) drop_first(queue);
}
