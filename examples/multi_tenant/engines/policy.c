#include "engines/policy.h"

#include <math.h>
#include <stdlib.h>

/* Above 1, since estimates err and an engine changes hands only when a layer ends. */
static const double GOOD_SCORE = 1.15;

enum standing { STARVED, IN_TIME, LATE };

struct bid {
  const struct contender *contender;
  struct engine_set *grant;
  int width, widest;
  double time_left_ns;
  enum standing standing;
  double order; /* within a standing, the lowest goes first */
};

struct supply {
  struct engine_set left; /* not granted yet */
  struct engine_set idle; /* held by no one */
};

void demand_estimate(struct demand *demand, const struct latency *latency, double work) {
  for (int width = 1; width <= demand->widest; width++)
    demand->remaining_ns[width] = (int64_t)fmin(latency_estimate(latency, width, work), 0x1p62);
}

static double latency_at(const struct bid *bid, int width) {
  return fmax(1, (double)bid->contender->demand.remaining_ns[width]);
}

static double score_at(const struct bid *bid, int width) {
  return bid->time_left_ns / latency_at(bid, width);
}

/* The fewest engines that reach `score` or, if none do, the fastest number. */
static int width_for(const struct bid *bid, double score) {
  int best = 1;
  for (int width = 2; width <= bid->widest && score_at(bid, best) < score; width++)
    if (latency_at(bid, width) < latency_at(bid, best)) best = width;
  return best;
}

/* The engine time that it takes to finish just in time. */
static double cost_of(const struct bid *bid) {
  int width = width_for(bid, 1);
  return width * latency_at(bid, width);
}

static int compare_bids(const void *left, const void *right) {
  const struct bid *a = left;
  const struct bid *b = right;
  if (a->standing != b->standing) return a->standing < b->standing ? -1 : 1;
  if (a->order != b->order) return a->order < b->order ? -1 : 1;
  return (a->contender > b->contender) - (a->contender < b->contender);
}

/* Moore and Hodgson's rule, since least slack alone makes everyone late in an overload: go through
 * the deadlines in order, and whenever the work so far does not fit, give up the costliest. */
static void give_up_excess(struct bid *bids, int count, int engines) {
  for (int i = 0; i < count; i++) bids[i].order = bids[i].time_left_ns;
  qsort(bids, (size_t)count, sizeof *bids, compare_bids);
  double total_ns = 0;
  for (int i = 0; i < count && bids[i].standing == IN_TIME; i++) {
    total_ns += cost_of(&bids[i]);
    if (total_ns <= bids[i].time_left_ns * engines) continue;
    struct bid *costliest = &bids[i];
    for (int j = 0; j < i; j++)
      if (bids[j].standing == IN_TIME && cost_of(&bids[j]) > cost_of(costliest))
        costliest = &bids[j];
    costliest->standing = LATE;
    total_ns -= cost_of(costliest);
  }
}

static void rank(struct bid *bids, int count, int engines, int64_t now_ns) {
  for (struct bid *bid = bids; bid < bids + count; bid++)
    bid->standing = score_at(bid, width_for(bid, 1)) >= 1 ? IN_TIME : LATE;
  give_up_excess(bids, count, engines);
  for (struct bid *bid = bids; bid < bids + count; bid++) {
    double waited_ns = (double)now_ns - (double)bid->contender->demand.waiting_since_ns;
    if (waited_ns >= STARVATION_NS) bid->standing = STARVED;
    double slack_ns = bid->time_left_ns - latency_at(bid, width_for(bid, INFINITY));
    bid->order = bid->standing == STARVED   ? -waited_ns
                 : bid->standing == IN_TIME ? slack_ns
                                            : latency_at(bid, 1);
  }
  qsort(bids, (size_t)count, sizeof *bids, compare_bids);
}

/* Prefers an engine that it holds, and then one that it need not wait for. */
static void grant_one(struct bid *bid, struct supply *supply) {
  struct engine_set open = set_both(supply->left, &bid->contender->demand.usable);
  struct engine_set own = set_both(open, &bid->contender->held);
  struct engine_set idle = set_both(open, &supply->idle);
  int engine = set_next(&own, 0);
  if (engine == NO_ENGINE) engine = set_next(&idle, 0);
  if (engine == NO_ENGINE) engine = set_next(&open, 0);
  if (engine == NO_ENGINE) {
    bid->widest = bid->width;
    return;
  }
  set_remove(&supply->left, engine);
  set_add(bid->grant, engine);
  bid->width++;
}

static void grant_up_to(struct bid *bid, int width, struct supply *supply) {
  while (bid->width < width && bid->width < bid->widest) grant_one(bid, supply);
}

static struct bid *lowest_score(struct bid *bids, int count) {
  struct bid *lowest = NULL;
  for (struct bid *bid = bids; bid < bids + count; bid++)
    if (bid->width < bid->widest &&
        (!lowest || score_at(bid, bid->width) < score_at(lowest, lowest->width)))
      lowest = bid;
  return lowest;
}

/* Where `other` was granted an engine of `bid`, which in turn must wait for another, they trade. */
static void spare_moves(struct bid *bid, struct bid *other) {
  struct engine_set lost = set_both(*other->grant, &bid->contender->held);
  lost = set_both(lost, &bid->contender->demand.usable);
  for_each_engine(kept, &lost) {
    struct engine_set gained = set_without(*bid->grant, &bid->contender->held);
    gained = set_both(gained, &other->contender->demand.usable);
    int traded = set_next(&gained, 0);
    if (traded == NO_ENGINE) return;
    set_remove(other->grant, kept);
    set_add(bid->grant, kept);
    set_remove(bid->grant, traded);
    set_add(other->grant, traded);
  }
}

void policy_divide(const struct contender *contenders, int count, const struct engine_set *pool,
                   int64_t now_ns, struct engine_set *grants) {
  struct bid bids[MAX_TENANTS];
  struct supply supply = {.left = *pool, .idle = *pool};
  for (int i = 0; i < count; i++) {
    const struct demand *demand = &contenders[i].demand;
    struct engine_set open = set_both(*pool, &demand->usable);
    grants[i] = (struct engine_set){0};
    bids[i] = (struct bid){
        .contender = &contenders[i],
        .grant = &grants[i],
        .widest = (int)fmax(0, fmin(fmin((double)demand->widest, MAX_WIDTH), set_count(&open))),
        .time_left_ns = (double)demand->deadline_ns - (double)now_ns};
    supply.idle = set_without(supply.idle, &contenders[i].held);
  }
  rank(bids, count, set_count(pool), now_ns);

  for (struct bid *bid = bids; bid < bids + count; bid++)
    grant_up_to(bid, bid->standing == IN_TIME ? width_for(bid, GOOD_SCORE) : 1, &supply);
  for (struct bid *bid; (bid = lowest_score(bids, count));) grant_one(bid, &supply);
  for (int i = 0; i < count; i++)
    for (int j = 0; j < count; j++)
      if (i != j) spare_moves(&bids[i], &bids[j]);
}
