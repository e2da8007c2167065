/* Chooses the sizes of links and the costs of algorithms. These choices are part of the protocol:
 * every rank must make the same ones, so they depend only on what all ranks know. */
#ifndef MCCL_PLAN_TUNING_H
#define MCCL_PLAN_TUNING_H

#include "mccl/base/settings.h"
#include "mccl/plan/cost.h"
#include "mccl/plan/signature.h"

struct tuning {
  struct link_capacity capacity[CHANNEL_COUNT]; /* a collective message holds one tile */
  enum algorithm_choice choice;
  struct cost_model costs;
};

/* What the ranks have agreed on at start-up. All may be zero. */
struct job_conditions {
  bool oversubscribed;    /* On some host the ranks outnumber the cores. */
  uint64_t round_trip_ns; /* the longest that any rank has seen */
  uint64_t window_bytes;  /* the least that any rank allows for long links */
};

/* A `tile_bytes` of 0 asks for the default. */
struct tuning tuning_compute(const struct topology *topology, enum algorithm_choice choice,
                             size_t tile_bytes, struct job_conditions conditions);

/* The tuning for stripes 1 and up, of `stripes` in all. Together their links hold about as much as
 * those of stripe 0. */
struct tuning tuning_for_stripe(const struct tuning *tuning, int stripes);

#endif
