#include "engines/policy.h"

#include <math.h>
#include <stdlib.h>

/* More engines are granted only if they cut the latency to this fraction. A smaller gain
 * is noise. */
static const double WORTHWHILE = 0.97;

/* A width is efficient if its speed-up is at least this fraction of it. */
static const double EFFICIENT = 0.9;

/* The terms of a priority, which is a logarithm. A greater weight of the slowdown gives more
 * fairness, and meets fewer deadlines. */
static const double SLOWDOWN_WEIGHT = 3;
static const double URGENCY_WEIGHT = 3;
static const double HOLDER_BONUS = 0.2; /* so that close rivals do not swap at every layer */

struct bid {
  const struct contender *contender;
  struct engine_set *grant;
  int width, wanted, widest;
  bool starved;
  double priority;
};

struct supply {
  struct engine_set left; /* not granted yet */
  struct engine_set idle; /* held by no one */
};

void demand_estimate(struct demand *demand, const struct latency *latency,
                     const struct slowdown *slowdown, double remaining_work) {
  double best_ns = INFINITY;
  for (int width = 1; width <= demand->widest; width++) {
    double remaining_ns = fmin(latency_estimate(latency, width, remaining_work), 0x1p62);
    demand->remaining_ns[width] = (int64_t)remaining_ns;
    best_ns = fmin(best_ns, remaining_ns);
  }
  demand->slowdown = slowdown_expected(slowdown, demand->waiting_since_ns, remaining_work,
                                       best_ns / remaining_work);
}

static double latency_at(const struct bid *bid, int width) {
  return fmax(1, (double)bid->contender->demand.remaining_ns[width]);
}

static double speedup_at(const struct bid *bid, int width) {
  return latency_at(bid, 1) / latency_at(bid, width);
}

static int widest_efficient(const struct bid *bid) {
  int width = bid->widest;
  while (width > 1 && speedup_at(bid, width) < EFFICIENT * width) width--;
  return width;
}

/* Returns the fewest engines, up to `most`, that finish in time, or 0 if there are none. */
static int width_in_time(const struct bid *bid, double time_left_ns, int most) {
  for (int width = 1; width <= most && width <= bid->widest; width++)
    if (latency_at(bid, width) <= time_left_ns) return width;
  return 0;
}

/* Sets how many engines the bid wants, and its priority. */
static void appraise(struct bid *bid, int equal_share, int64_t now_ns) {
  const struct demand *demand = &bid->contender->demand;
  double waited_ns = (double)now_ns - (double)demand->waiting_since_ns;
  bid->starved = waited_ns >= STARVATION_NS;
  if (bid->starved) {
    bid->wanted = 1;
    bid->priority = waited_ns;
    return;
  }
  bid->wanted = widest_efficient(bid);
  bid->priority = SLOWDOWN_WEIGHT * log(fmax(1, demand->slowdown)) - log(latency_at(bid, 1));
  if (set_count(&bid->contender->held) > 0) bid->priority += HOLDER_BONUS;

  /* Inefficient widths waste engine time. Under overload, using a great one to meet a deadline
   * would miss several others. */
  int affordable = (int)fmax(fmax(2, equal_share), bid->wanted);
  double time_left_ns = (double)demand->deadline_ns - (double)now_ns;
  int needed = width_in_time(bid, time_left_ns, affordable);
  if (needed == 0) return;
  if (needed > bid->wanted) bid->wanted = needed;
  bid->priority += URGENCY_WEIGHT * latency_at(bid, bid->wanted) / time_left_ns;
}

static int compare_bids(const void *left, const void *right) {
  const struct bid *a = left;
  const struct bid *b = right;
  if (a->starved != b->starved) return a->starved ? -1 : 1;
  if (a->priority != b->priority) return a->priority > b->priority ? -1 : 1;
  return (a->contender > b->contender) - (a->contender < b->contender);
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
        .widest = (int)fmax(0, fmin(fmin((double)demand->widest, MAX_WIDTH), set_count(&open)))};
    appraise(&bids[i], set_count(pool) / count, now_ns);
    supply.idle = set_without(supply.idle, &contenders[i].held);
  }
  qsort(bids, (size_t)count, sizeof *bids, compare_bids);

  for (struct bid *bid = bids; bid < bids + count; bid++) grant_up_to(bid, bid->wanted, &supply);
  while (grant_spare(bids, count, &supply)) continue;
  for (int i = 0; i < count; i++)
    for (int j = 0; j < count; j++)
      if (i != j) avoid_migrations(&bids[i], &bids[j]);
}
