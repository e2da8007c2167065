/* One rank's part in further communicators that share its network. Each has a link group of its own
 * and carries chatter. Some ranks reset theirs in mid-transfer, which must disturb no other. */
#ifndef TESTS_SIM_SIDE_GROUPS_H
#define TESTS_SIM_SIDE_GROUPS_H

#include "tests/sim/chatter.h"
#include "transport/transport.h"

/* The same on all ranks. */
struct side_plan {
  int groups;
  uint64_t seed;
};

struct side_groups {
  int count;
  struct side_group *groups;
  uint64_t resets_in_flight; /* resets of a group that still had data to send */
};

/* The groups take the ids from `ranks` on. */
struct side_groups side_groups_open(struct side_plan plan, struct transport *transport, int rank,
                                    int ranks);
void side_groups_close(struct side_groups *side);

/* Returns whether anything moved. */
bool side_groups_step(struct side_groups *side);
/* Returns the first group that still has messages to send or to receive, or -1. */
int side_groups_unfinished(const struct side_groups *side);

#endif
