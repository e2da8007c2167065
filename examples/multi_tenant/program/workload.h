/* The requests that tenants serve, in real runs and simulated ones, and how a run is judged. */
#ifndef PROGRAM_WORKLOAD_H
#define PROGRAM_WORKLOAD_H

#include "engines/policy.h"

enum {
  LOADS = 3,
  LAYER_TILES = 16,
  MINILM_LAYERS = 42,
  MAX_LAYERS = MINILM_LAYERS,
  MAX_TOKENS = 64
};

enum model_kind { CHAIN, MINILM, MODEL_KINDS };
extern const char *const model_names[MODEL_KINDS];

/* A request's size is the depth of a chain, or the tokens of a text. Tenants take the sizes in
 * turn. */
enum { SIZES = 4 };
extern const int request_sizes[MODEL_KINDS][SIZES];

struct load {
  const char *name;
  double busy; /* the work that arrives, as a fraction of what the static split can do */
};
extern const struct load loads[LOADS];

/* The mean time of one layer, with nothing else to wait for. */
struct layer_times {
  double on_share_ns; /* on a tenant's share of the static split, with the other engines busy */
  double alone_ns;    /* on all engines */
};

struct workload {
  int tenants, engines;
  double target; /* a request's latency target, in units of its time on the static share */
  double seconds;
  uint64_t seed;
  enum model_kind model;
};

/* The number of parts into which the static split divides the engines. */
int workload_share_count(const struct workload *workload);

/* The part of `engines` that the static split gives to a tenant. With more tenants than engines,
 * several get the same one. */
struct engine_set workload_share(const struct workload *workload, const struct engine_set *engines,
                                 int tenant);

/* One tenant's requests: Poisson arrivals, which it serves in order. None is ever dropped. */
struct requests {
  int layers;
  int64_t target_ns;
  int64_t arrival_ns; /* of the present one, from the start of the run */
  int64_t end_ns;
  double mean_gap_ns, alone_ns;
  uint64_t rng;
};

struct requests requests_begin(const struct workload *workload, int load, int tenant,
                               const struct layer_times *layer_times);
/* Moves to the next request, and returns whether there is one. */
bool requests_next(struct requests *requests);

/* Returns a uniform random number in (0, 1). */
double random_uniform(uint64_t *rng);

struct statistics {
  int requests, met;
  double latency_ns, alone_ns; /* sums */
};

void statistics_add(struct statistics *entry, const struct requests *requests, int64_t finish_ns);

/* A tenant's progress is its latency alone on all engines over its latency in the run. */
struct outcome {
  int requests, met;
  double throughput; /* the sum of the tenants' progress */
  double fairness;   /* the least progress over the greatest */
};

struct outcome outcome_of(const struct statistics *statistics, int tenants);

#endif
