#include "tests/sim/side_groups.h"

#include "mccl/sim/dice.h"
#include "mccl/sim/require.h"
#include "tests/support/networks.h"

enum { MOST_MESSAGES = 24, NEVER = -1 };

struct side_group {
  struct link_group *group; /* NULL once it has been reset */
  struct chatter chatter;
  int reset_after; /* this many messages have been sent, or NEVER */
  /* The traffic to or from a rank that resets may stop anywhere. */
  bool previous_resets, next_resets;
};

static int draw_reset(uint64_t group_seed, int rank, uint64_t messages) {
  uint64_t random = draw_at(group_seed, rank);
  return one_in(&random, 5) ? 1 + draw_below(&random, (int)messages) : NEVER;
}

static struct side_group open_group(struct transport *transport, uint32_t first_id, uint64_t seed,
                                    int rank, int ranks) {
  uint64_t random = seed;
  struct link_capacity capacity = {.message_bytes = 64 * draw_between(&random, 1, 512)};
  capacity.messages = draw_between(&random, 1, 16);
  struct link_group_options options = {.id = first_id + rank, .capacity = {capacity, capacity}};
  struct error_text reason;
  struct link_group *group = transport->ops->open_group(transport, &options, &reason);
  REQUIRE(group, "%s", reason.text);
  int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
  struct chatter chatter = {
      .to_next = net_open_link(group, next, first_id + next, CHANNEL_POINT_TO_POINT),
      .from_previous = net_open_link(group, previous, first_id + previous, CHANNEL_POINT_TO_POINT),
      .messages = 1 + draw_below(&random, MOST_MESSAGES),
      .most_bytes = capacity.message_bytes,
      .seed = seed,
      .rank = rank,
      .previous = previous};
  REQUIRE(chatter.to_next && chatter.from_previous, "a side group has no link");
  return (struct side_group){group, chatter, draw_reset(seed, rank, chatter.messages),
                             draw_reset(seed, previous, chatter.messages) != NEVER,
                             draw_reset(seed, next, chatter.messages) != NEVER};
}

struct side_groups side_groups_open(struct side_plan plan, struct transport *transport, int rank,
                                    int ranks) {
  struct side_groups side = {plan.groups, allocate(plan.groups, sizeof *side.groups), 0};
  for (int i = 0; i < side.count; i++)
    side.groups[i] = open_group(transport, (i + 1) * ranks, draw_at(plan.seed, i), rank, ranks);
  return side;
}

void side_groups_close(struct side_groups *side) {
  for (int i = 0; i < side->count; i++)
    if (side->groups[i].group) side->groups[i].group->ops->close_group(side->groups[i].group, true);
  free(side->groups);
}

static bool step(struct side_groups *side, struct side_group *own) {
  struct link_group *group = own->group;
  if (own->reset_after == (int)own->chatter.sent) {
    side->resets_in_flight += group->ops->group_backlog(group) == BACKLOG_UNSENT;
    group->ops->close_group(group, true);
    own->group = NULL;
    return true;
  }
  bool moved = chatter_send(&own->chatter);
  moved |= chatter_receive(&own->chatter);
  if (moved) group->ops->flush(group);
  return moved;
}

bool side_groups_step(struct side_groups *side) {
  bool moved = false;
  for (int i = 0; i < side->count; i++)
    if (side->groups[i].group) moved |= step(side, &side->groups[i]);
  return moved;
}

int side_groups_unfinished(const struct side_groups *side) {
  for (int i = 0; i < side->count; i++) {
    const struct side_group *own = &side->groups[i];
    const struct chatter *chatter = &own->chatter;
    bool done = (own->next_resets || chatter->sent == chatter->messages) &&
                (own->previous_resets || chatter->received == chatter->messages);
    if (own->group && !done) return i;
  }
  return -1;
}
