#include "engines/policy.h"

#include <math.h>
#include <stdlib.h>

/* More engines are granted only if they cut the latency to this fraction. A smaller gain
 * is noise. */
static const double WORTHWHILE = 0.97;

enum urgency { STARVED, IN_TIME, LATE };

struct bid {
  const struct contender *contender;
  struct engine_set *grant;
  int width, widest;
  double time_left_ns;
  enum urgency urgency;
  double order; /* among bids of one urgency, the lowest goes first */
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

/* Returns the fewest engines that reach `score`. If no width reaches it, returns the
 * fastest width. */
static int width_for(const struct bid *bid, double score) {
  int best = 1;
  for (int width = 2; width <= bid->widest && score_at(bid, best) < score; width++)
    if (latency_at(bid, width) < latency_at(bid, best)) best = width;
  return best;
}

static int compare_bids(const void *left, const void *right) {
  const struct bid *a = left;
  const struct bid *b = right;
  if (a->urgency != b->urgency) return a->urgency < b->urgency ? -1 : 1;
  if (a->order != b->order) return a->order < b->order ? -1 : 1;
  return (a->contender > b->contender) - (a->contender < b->contender);
}

static void sort_bids(struct bid *bids, int count, int engines, int64_t now_ns) {
  for (struct bid *bid = bids; bid < bids + count; bid++) {
    /* Wide layers waste engine time. Under overload, using one to meet a deadline would miss
     * several others. */
    double affordable = fmax(2, (double)engines / count);
    int needed = width_for(bid, 1);
    double waited_ns = (double)now_ns - (double)bid->contender->demand.waiting_since_ns;
    if (waited_ns >= STARVATION_NS) {
      bid->urgency = STARVED;
      bid->order = -waited_ns;
    } else if (score_at(bid, needed) >= 1 && needed <= affordable) {
      bid->urgency = IN_TIME;
      bid->order = bid->time_left_ns - latency_at(bid, width_for(bid, INFINITY));
    } else {
      bid->urgency = LATE;
      bid->order = latency_at(bid, 1);
    }
  }
  qsort(bids, (size_t)count, sizeof *bids, compare_bids);
}

/* Prefers an engine that the tenant already holds, and then an idle one, for which it need not
 * wait. */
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

/* Returns the next width that is worthwhile, or 0. Since work is split in whole tiles, some widths
 * gain nothing. */
static int next_width(const struct bid *bid) {
  for (int width = bid->width + 1; bid->width > 0 && width <= bid->widest; width++)
    if (latency_at(bid, width) < WORTHWHILE * latency_at(bid, bid->width)) return width;
  return 0;
}

static double speedup_at(const struct bid *bid, int width) {
  return latency_at(bid, 1) / latency_at(bid, width);
}

/* Widens the bid that gains the most speed for each engine. Returns whether there was one. */
static bool grant_spare(struct bid *bids, int count, struct supply *supply) {
  int spare = set_count(&supply->left);
  struct bid *best = NULL;
  double best_gain = 0;
  for (struct bid *bid = bids; bid < bids + count; bid++) {
    int width = next_width(bid);
    if (width == 0 || width - bid->width > spare) continue;
    double gain = (speedup_at(bid, width) - speedup_at(bid, bid->width)) / (width - bid->width);
    if (gain <= best_gain) continue;
    best = bid;
    best_gain = gain;
  }
  if (best) grant_up_to(best, next_width(best), supply);
  return best != NULL;
}

/* Avoids needless migrations. If `other` was granted an engine that `bid` holds, while `bid` was
 * granted one that it does not hold, the two grants are swapped. */
static void avoid_migrations(struct bid *bid, struct bid *other) {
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
  sort_bids(bids, count, set_count(pool), now_ns);

  for (struct bid *bid = bids; bid < bids + count; bid++)
    grant_up_to(bid, bid->urgency == IN_TIME ? width_for(bid, 1) : 1, &supply);
  while (grant_spare(bids, count, &supply)) continue;
  for (int i = 0; i < count; i++)
    for (int j = 0; j < count; j++)
      if (i != j) avoid_migrations(&bids[i], &bids[j]);
}
