#include "program/simulation.h"

#define LAYER_NS 1e6
#define HANDOVER_NS (50 * MICROSECOND)
#define SERIAL_STEP 0.02 /* Tenants have one to four times this serial part. */
#define NEVER INT64_MAX

struct sim_tenant {
  struct requests requests;
  struct latency latency;
  struct slowdown slowdown;
  struct contender contender;
  uint64_t rng;
  int layers_left;  /* 0 between requests */
  int64_t start_ns; /* of its layer */
  int64_t event_ns; /* when its layer ends or its request arrives; NEVER while it waits */
};

struct simulation {
  int count;
  int64_t now_ns;
  struct engine_set engines, vacant;
  struct sim_tenant tenants[MAX_TENANTS];
  struct statistics statistics[MAX_TENANTS];
};

static double mean_layer_ns(int tenant, int width) {
  double serial = SERIAL_STEP * (1 + (tenant + tenant / 4) % 4);
  int rounds = (LAYER_TILES + width - 1) / width;
  return LAYER_NS * (serial + (1 - serial) * rounds / LAYER_TILES);
}

static int64_t draw_layer_ns(int tenant, int width, uint64_t *rng) {
  return (int64_t)(mean_layer_ns(tenant, width) * (0.9 + 0.2 * random_uniform(rng)));
}

static int share_width(const struct workload *workload, int tenant) {
  struct engine_set engines = set_of_first(workload->engines);
  struct engine_set share = workload_share(workload, &engines, tenant);
  return set_count(&share);
}

static struct requests begin(const struct workload *workload, int load, int tenant) {
  struct layer_times layer_times = {mean_layer_ns(tenant, share_width(workload, tenant)),
                                    mean_layer_ns(tenant, workload->engines)};
  return requests_begin(workload, load, tenant, &layer_times);
}

struct outcome simulate_static(const struct workload *workload, int load) {
  struct statistics statistics[MAX_TENANTS] = {0};
  for (int tenant = 0; tenant < workload->tenants; tenant++) {
    struct requests requests = begin(workload, load, tenant);
    uint64_t rng = ~requests.rng;
    int width = share_width(workload, tenant);
    for (int64_t now_ns = 0; requests_next(&requests);) {
      if (now_ns < requests.arrival_ns) now_ns = requests.arrival_ns;
      for (int i = 0; i < requests.layers; i++) now_ns += draw_layer_ns(tenant, width, &rng);
      statistics_add(&statistics[tenant], &requests, now_ns);
    }
  }
  return outcome_of(statistics, workload->tenants);
}

static void await_request(const struct simulation *simulation, struct sim_tenant *sim_tenant) {
  sim_tenant->event_ns =
      requests_next(&sim_tenant->requests) ? sim_tenant->requests.arrival_ns : NEVER;
  if (sim_tenant->event_ns < simulation->now_ns) sim_tenant->event_ns = simulation->now_ns;
}

/* Ends a layer or takes a request, and asks for the next layer. */
static void reach_boundary(struct simulation *simulation, int tenant) {
  struct sim_tenant *sim_tenant = &simulation->tenants[tenant];
  struct contender *contender = &sim_tenant->contender;
  if (sim_tenant->layers_left == 0) {
    sim_tenant->layers_left = sim_tenant->requests.layers;
    sim_tenant->slowdown.arrival_ns = sim_tenant->requests.arrival_ns;
  } else {
    latency_learn(&sim_tenant->latency, set_count(&contender->held), 1,
                  (double)(simulation->now_ns - sim_tenant->start_ns));
    sim_tenant->slowdown.work++;
    sim_tenant->layers_left--;
  }
  if (sim_tenant->layers_left == 0) {
    statistics_add(&simulation->statistics[tenant], &sim_tenant->requests, simulation->now_ns);
    slowdown_end_request(&sim_tenant->slowdown, simulation->now_ns);
    simulation->vacant = set_either(simulation->vacant, &contender->held);
    contender->held = (struct engine_set){0};
    await_request(simulation, sim_tenant);
    return;
  }
  contender->demand.deadline_ns = sim_tenant->requests.arrival_ns + sim_tenant->requests.target_ns;
  contender->demand.waiting_since_ns = simulation->now_ns;
  demand_estimate(&contender->demand, &sim_tenant->latency, &sim_tenant->slowdown,
                  sim_tenant->layers_left);
  sim_tenant->event_ns = NEVER;
}

static struct engine_set grant_of(const struct simulation *simulation, int tenant) {
  struct contender contenders[MAX_TENANTS];
  struct engine_set grants[MAX_TENANTS];
  int count = 0;
  int own = 0;
  for (int other = 0; other < simulation->count; other++) {
    if (other == tenant) own = count;
    if (simulation->tenants[other].layers_left > 0)
      contenders[count++] = simulation->tenants[other].contender;
  }
  policy_divide(contenders, count, &simulation->engines, simulation->now_ns, grants);
  return grants[own];
}

/* Simulates runtime_before_layer. Returns whether the layer has started. */
static bool try_to_start(struct simulation *simulation, int tenant) {
  struct sim_tenant *sim_tenant = &simulation->tenants[tenant];
  if (sim_tenant->layers_left == 0 || sim_tenant->event_ns != NEVER) return false;
  struct engine_set *held = &sim_tenant->contender.held;
  struct engine_set grant = grant_of(simulation, tenant);
  struct engine_set gained = set_both(grant, &simulation->vacant);
  struct engine_set within_reach = set_either(simulation->vacant, held);
  *held = set_both(grant, &within_reach);
  simulation->vacant = set_without(within_reach, held);
  if (set_count(held) == 0) return false;
  sim_tenant->start_ns = simulation->now_ns;
  sim_tenant->event_ns = simulation->now_ns +
                         draw_layer_ns(tenant, set_count(held), &sim_tenant->rng) +
                         (set_count(&gained) > 0 ? HANDOVER_NS : 0);
  return true;
}

struct outcome simulate_runtime(const struct workload *workload, int load) {
  struct simulation simulation = {.count = workload->tenants,
                                  .engines = set_of_first(workload->engines)};
  simulation.vacant = simulation.engines;
  for (int tenant = 0; tenant < simulation.count; tenant++) {
    struct sim_tenant *sim_tenant = &simulation.tenants[tenant];
    sim_tenant->requests = begin(workload, load, tenant);
    sim_tenant->rng = ~sim_tenant->requests.rng;
    sim_tenant->contender.demand =
        (struct demand){.widest = LAYER_TILES, .usable = simulation.engines};
    await_request(&simulation, sim_tenant);
  }
  for (;;) {
    int next = 0;
    for (int tenant = 1; tenant < simulation.count; tenant++)
      if (simulation.tenants[tenant].event_ns < simulation.tenants[next].event_ns) next = tenant;
    if (simulation.tenants[next].event_ns == NEVER)
      return outcome_of(simulation.statistics, simulation.count);
    simulation.now_ns = simulation.tenants[next].event_ns;
    reach_boundary(&simulation, next);
    try_to_start(&simulation, next);
    for (bool started = true; started;) {
      started = false;
      for (int tenant = 0; tenant < simulation.count && set_count(&simulation.vacant) > 0; tenant++)
        started |= try_to_start(&simulation, tenant);
    }
  }
}
