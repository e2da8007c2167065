/* Divides engines between tenants. A pure function: no clock, no table and no memory of its own.
 *
 *  1. A tenant that has waited for STARVATION_NS gets one engine.
 *  2. In order of priority, tenants get as many engines as they use efficiently, or as their
 *     deadline needs. Priority rises with a tenant's slowdown and the nearness of a deadline
 *     that it can still meet, and falls with its remaining work.
 *  3. The remaining engines go to the tenants that they speed up most. */
#ifndef ENGINES_POLICY_H
#define ENGINES_POLICY_H

#include "engines/clock.h"
#include "engines/engine_set.h"
#include "engines/latency.h"
#include "engines/slowdown.h"

enum { MAX_TENANTS = 64 };
#define STARVATION_NS (50 * MILLISECOND)

/* What a tenant tells the others. Invalid values in it give a poor division, but a valid one. */
struct demand {
  int64_t deadline_ns;
  int64_t waiting_since_ns;            /* when it asked for its next or present layer */
  double slowdown;                     /* see slowdown.h */
  int64_t widest;                      /* the most engines that it can use */
  int64_t remaining_ns[MAX_WIDTH + 1]; /* the rest of its request, by width */
  struct engine_set usable;
};

struct contender {
  struct demand demand;
  struct engine_set held;
};

/* Fills `remaining_ns`, up to `widest`, and `slowdown` as of `waiting_since_ns`. */
void demand_estimate(struct demand *demand, const struct latency *latency,
                     const struct slowdown *slowdown, double remaining_work);

/* Sets `grants[i]` to what contender i should hold from its next layer on. Grants are disjoint,
 * and lie within `pool` and the contender's usable set. `count` is at most MAX_TENANTS. */
void policy_divide(const struct contender *contenders, int count, const struct engine_set *pool,
                   int64_t now_ns, struct engine_set *grants);

#endif
