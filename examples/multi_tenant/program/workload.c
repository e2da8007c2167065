#include "program/workload.h"

#include <math.h>

const struct load loads[LOADS] = {{"light", 0.4}, {"medium", 0.6}, {"heavy", 0.8}};

const char *const model_names[MODEL_KINDS] = {"chain", "minilm"};
const int request_sizes[MODEL_KINDS][SIZES] = {{4, 8, 12, 16}, {4, 16, 32, MAX_TOKENS}};

int workload_share_count(const struct workload *workload) {
  return workload->tenants < workload->engines ? workload->tenants : workload->engines;
}

struct engine_set workload_share(const struct workload *workload, const struct engine_set *engines,
                                 int tenant) {
  int shares = workload_share_count(workload);
  struct engine_set share = {0};
  int position = 0;
  for_each_engine(engine, engines) {
    if (position++ * shares / workload->engines == tenant % shares) set_add(&share, engine);
  }
  return share;
}

/* SplitMix64. */
double random_uniform(uint64_t *rng) {
  uint64_t bits = *rng += UINT64_C(0x9e3779b97f4a7c15);
  bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
  bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
  return ((double)((bits ^ bits >> 31) >> 12) + 0.5) * 0x1p-52;
}

struct requests requests_begin(const struct workload *workload, int load, int tenant,
                               const struct layer_times *layer_times) {
  int layers = workload->model == CHAIN ? request_sizes[CHAIN][tenant % SIZES] : MINILM_LAYERS;
  double service_ns = layers * layer_times->on_share_ns;
  double sharers = fmax(1, (double)workload->tenants / workload->engines);
  return (struct requests){.layers = layers,
                           .target_ns = (int64_t)(workload->target * service_ns),
                           .end_ns = (int64_t)(workload->seconds * SECOND),
                           .mean_gap_ns = service_ns * sharers / loads[load].busy,
                           .alone_ns = layers * layer_times->alone_ns,
                           .rng = (workload->seed * LOADS + (uint64_t)load) * MAX_TENANTS +
                                  (uint64_t)tenant};
}

bool requests_next(struct requests *requests) {
  requests->arrival_ns += (int64_t)(-log(random_uniform(&requests->rng)) * requests->mean_gap_ns);
  return requests->arrival_ns < requests->end_ns;
}

void statistics_add(struct statistics *entry, const struct requests *requests, int64_t finish_ns) {
  int64_t latency_ns = finish_ns - requests->arrival_ns;
  entry->requests++;
  entry->met += latency_ns <= requests->target_ns;
  entry->latency_ns += (double)latency_ns;
  entry->alone_ns += requests->alone_ns;
}

struct outcome outcome_of(const struct statistics *statistics, int tenants) {
  struct outcome outcome = {0};
  double least = INFINITY;
  double greatest = 0;
  for (const struct statistics *entry = statistics; entry < statistics + tenants; entry++) {
    if (entry->requests == 0) continue;
    double progress = entry->alone_ns / entry->latency_ns;
    outcome.requests += entry->requests;
    outcome.met += entry->met;
    outcome.throughput += progress;
    least = fmin(least, progress);
    greatest = fmax(greatest, progress);
  }
  outcome.fairness = greatest > 0 ? least / greatest : 0;
  return outcome;
}
