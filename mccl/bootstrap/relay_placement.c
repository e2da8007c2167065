#include "mccl/bootstrap/relay_placement.h"

#include "mccl/bootstrap/relay.h"

/* A rank whose address is not the one that the server sees is behind a NAT. */
static void offer_as_parent(struct roster *roster, int rank, const union address *seen_at) {
  const struct rank_slot *slot = &roster->slots[rank];
  if (slot->hello.can_relay && (slot->is_local || endpoint_has(&slot->hello.relay, seen_at)))
    relay_tree_offer(&roster->tree, slot->is_local, rank, slot->parent != NO_PARENT);
}

bool relay_placement_begin(struct roster *roster, int rank, const union address *seen_at,
                           struct referral *referral) {
  if (roster->ranks <= MAX_RANKS_WITHOUT_RELAYS) return false;
  struct rank_slot *slot = &roster->slots[rank];
  slot->parent = relay_tree_place(&roster->tree, slot->is_local);
  if (slot->parent == NO_PARENT) {
    offer_as_parent(roster, rank, seen_at);
    return false;
  }
  slot->is_moving = true;
  roster->moving++;
  *referral = (struct referral){slot->parent, roster->slots[slot->parent].hello.relay};
  return true;
}

void relay_placement_end(struct roster *roster, int rank, const union address *seen_at,
                         bool has_moved) {
  struct rank_slot *slot = &roster->slots[rank];
  slot->is_moving = false;
  roster->moving--;
  if (!has_moved) {
    relay_tree_withdraw(&roster->tree, slot->is_local, slot->parent);
    slot->parent = NO_PARENT;
  }
  offer_as_parent(roster, rank, seen_at);
}
