#include "program/simulation.h"

#define LAYER_NS 1e6
#define HANDOVER_NS (50 * MICROSECOND)
#define NEVER INT64_MAX

struct actor {
  struct requests requests;
  struct latency latency;
  struct contender contender;
  uint64_t dice;
  int layers_left;  /* 0 between requests */
  int64_t start_ns; /* of its layer */
  int64_t event_ns; /* when its layer ends or its request arrives; NEVER while it waits */
};

struct world {
  int count;
  int64_t now_ns;
  struct engine_set engines, vacant;
  struct actor actors[MAX_TENANTS];
  struct tally tallies[MAX_TENANTS];
};

static double mean_layer_ns(int tenant, int width) {
  double serial = 0.02 * (1 + (tenant + tenant / 4) % 4);
  int rounds = (LAYER_TILES + width - 1) / width;
  return LAYER_NS * (serial + (1 - serial) * rounds / LAYER_TILES);
}

static int64_t draw_layer_ns(int tenant, int width, uint64_t *dice) {
  return (int64_t)(mean_layer_ns(tenant, width) * (0.9 + 0.2 * dice_roll(dice)));
}

static int share_width(const struct workload *workload, int tenant) {
  struct engine_set engines = set_of_first(workload->engines);
  struct engine_set share = workload_share(workload, &engines, tenant);
  return set_count(&share);
}

static struct requests begin(const struct workload *workload, int load, int tenant) {
  struct pace pace = {mean_layer_ns(tenant, share_width(workload, tenant)),
                      mean_layer_ns(tenant, workload->engines)};
  return requests_begin(workload, load, tenant, &pace);
}

struct outcome simulate_static(const struct workload *workload, int load) {
  struct tally tallies[MAX_TENANTS] = {0};
  for (int tenant = 0; tenant < workload->tenants; tenant++) {
    struct requests requests = begin(workload, load, tenant);
    uint64_t dice = ~requests.dice;
    int width = share_width(workload, tenant);
    for (int64_t now_ns = 0; requests_next(&requests);) {
      if (now_ns < requests.arrival_ns) now_ns = requests.arrival_ns;
      for (int i = 0; i < requests.layers; i++) now_ns += draw_layer_ns(tenant, width, &dice);
      tally_add(&tallies[tenant], &requests, now_ns);
    }
  }
  return outcome_of(tallies, workload->tenants);
}

static void await_request(const struct world *world, struct actor *actor) {
  actor->event_ns = requests_next(&actor->requests) ? actor->requests.arrival_ns : NEVER;
  if (actor->event_ns < world->now_ns) actor->event_ns = world->now_ns;
}

/* Ends a layer or takes a request, and asks for the next layer. */
static void reach_boundary(struct world *world, int tenant) {
  struct actor *actor = &world->actors[tenant];
  struct contender *contender = &actor->contender;
  if (actor->layers_left == 0) {
    actor->layers_left = actor->requests.layers;
  } else {
    latency_learn(&actor->latency, set_count(&contender->held), 1,
                  (double)(world->now_ns - actor->start_ns));
    actor->layers_left--;
  }
  if (actor->layers_left == 0) {
    tally_add(&world->tallies[tenant], &actor->requests, world->now_ns);
    world->vacant = set_either(world->vacant, &contender->held);
    contender->held = (struct engine_set){0};
    await_request(world, actor);
    return;
  }
  contender->demand.deadline_ns = actor->requests.arrival_ns + actor->requests.target_ns;
  contender->demand.waiting_since_ns = world->now_ns;
  demand_estimate(&contender->demand, &actor->latency, actor->layers_left);
  actor->event_ns = NEVER;
}

static struct engine_set grant_of(const struct world *world, int tenant) {
  struct contender contenders[MAX_TENANTS];
  struct engine_set grants[MAX_TENANTS];
  int count = 0;
  int own = 0;
  for (int other = 0; other < world->count; other++) {
    if (other == tenant) own = count;
    if (world->actors[other].layers_left > 0) contenders[count++] = world->actors[other].contender;
  }
  policy_divide(contenders, count, &world->engines, world->now_ns, grants);
  return grants[own];
}

/* What runtime_before_layer does with the table. Returns whether the layer has started. */
static bool try_to_start(struct world *world, int tenant) {
  struct actor *actor = &world->actors[tenant];
  if (actor->layers_left == 0 || actor->event_ns != NEVER) return false;
  struct engine_set *held = &actor->contender.held;
  struct engine_set grant = grant_of(world, tenant);
  struct engine_set gained = set_both(grant, &world->vacant);
  struct engine_set within_reach = set_either(world->vacant, held);
  *held = set_both(grant, &within_reach);
  world->vacant = set_without(within_reach, held);
  if (set_count(held) == 0) return false;
  actor->start_ns = world->now_ns;
  actor->event_ns = world->now_ns + draw_layer_ns(tenant, set_count(held), &actor->dice) +
                    (set_count(&gained) > 0 ? HANDOVER_NS : 0);
  return true;
}

struct outcome simulate_runtime(const struct workload *workload, int load) {
  struct world world = {.count = workload->tenants, .engines = set_of_first(workload->engines)};
  world.vacant = world.engines;
  for (int tenant = 0; tenant < world.count; tenant++) {
    struct actor *actor = &world.actors[tenant];
    actor->requests = begin(workload, load, tenant);
    actor->dice = ~actor->requests.dice;
    actor->contender.demand = (struct demand){.widest = LAYER_TILES, .usable = world.engines};
    await_request(&world, actor);
  }
  for (;;) {
    int next = 0;
    for (int tenant = 1; tenant < world.count; tenant++)
      if (world.actors[tenant].event_ns < world.actors[next].event_ns) next = tenant;
    if (world.actors[next].event_ns == NEVER) return outcome_of(world.tallies, world.count);
    world.now_ns = world.actors[next].event_ns;
    reach_boundary(&world, next);
    try_to_start(&world, next);
    for (bool started = true; started;) {
      started = false;
      for (int tenant = 0; tenant < world.count && set_count(&world.vacant) > 0; tenant++)
        started |= try_to_start(&world, tenant);
    }
  }
}
