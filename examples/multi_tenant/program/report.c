#include "program/report.h"

#include <inttypes.h>
#include <stdio.h>

static const char *const SHARING_NAMES[SHARINGS] = {"static", "kernel", "runtime"};

enum metric { DEADLINES_MET, THROUGHPUT, FAIRNESS, METRICS };
static const char *const METRIC_NAMES[METRICS] = {"deadlines_met", "throughput", "fairness"};

/* Deadlines count by request; the other two are means over the loads. */
static void sum_loads(const struct comparison *comparison, struct outcome all[SHARINGS]) {
  for (enum sharing sharing = 0; sharing < SHARINGS; sharing++) {
    all[sharing] = (struct outcome){0};
    for (int load = 0; load < LOADS; load++) {
      const struct outcome *outcome = &comparison->outcomes[load][sharing];
      all[sharing].requests += outcome->requests;
      all[sharing].met += outcome->met;
      all[sharing].throughput += outcome->throughput / LOADS;
      all[sharing].fairness += outcome->fairness / LOADS;
    }
  }
}

static double value_of(const struct outcome *outcome, enum metric metric) {
  if (metric == THROUGHPUT) return outcome->throughput;
  if (metric == FAIRNESS) return outcome->fairness;
  return outcome->requests > 0 ? (double)outcome->met / outcome->requests : 0;
}

static struct layer_times mean_layer_times(const struct host *host) {
  struct layer_times mean = {0};
  for (int size = 0; size < SIZES; size++) {
    mean.on_share_ns += host->layer_times[size].on_share_ns / SIZES;
    mean.alone_ns += host->layer_times[size].alone_ns / SIZES;
  }
  return mean;
}

static bool was_run(const struct comparison *comparison, enum sharing sharing) {
  return sharing != KERNEL || !comparison->simulated;
}

static void print_rows(const struct comparison *comparison, const char *load,
                       const struct outcome *outcomes) {
  for (enum sharing sharing = 0; sharing < SHARINGS; sharing++) {
    const struct outcome *outcome = &outcomes[sharing];
    if (was_run(comparison, sharing))
      printf("%-7s %-8s %8d %13.1f%% %11.2f %9.2f\n", load, SHARING_NAMES[sharing],
             outcome->requests, 100 * value_of(outcome, DEADLINES_MET), outcome->throughput,
             outcome->fairness);
  }
}

void report_text(const struct comparison *comparison) {
  const struct host *host = comparison->host;
  struct layer_times times = mean_layer_times(host);
  printf("%d tenants on %d engines", host->workload.tenants, host->workload.engines);
  if (comparison->simulated)
    printf(", simulated\n");
  else
    printf("; a layer takes %.2f ms on a static share, and %.2f ms on all engines\n",
           times.on_share_ns / MILLISECOND, times.alone_ns / MILLISECOND);
  printf("load    sharing  requests  deadlines met  throughput  fairness\n");
  for (int load = 0; load < LOADS; load++)
    print_rows(comparison, loads[load].name, comparison->outcomes[load]);
  struct outcome all[SHARINGS];
  sum_loads(comparison, all);
  print_rows(comparison, "all", all);
}

static void print_members(const struct comparison *comparison, const struct outcome *outcomes) {
  printf("\"requests\": %d", outcomes[RUNTIME].requests);
  for (enum metric metric = 0; metric < METRICS; metric++) {
    printf(", \"%s\": {", METRIC_NAMES[metric]);
    for (enum sharing sharing = 0; sharing < SHARINGS; sharing++)
      if (was_run(comparison, sharing))
        printf("%s\"%s\": %.4f", sharing == 0 ? "" : ", ", SHARING_NAMES[sharing],
               value_of(&outcomes[sharing], metric));
    printf("}");
  }
}

void report_json(const struct comparison *comparison) {
  const struct host *host = comparison->host;
  const struct workload *workload = &host->workload;
  printf("{\"simulated\": %s, \"engines\": %d, \"tenants\": %d, \"ranks\": %d, \"target\": %g, "
         "\"seconds\": %g, \"seed\": %" PRIu64 ", ",
         comparison->simulated ? "true" : "false", workload->engines, workload->tenants,
         host->ranks, workload->target, workload->seconds, workload->seed);
  printf("\"model\": \"%s\", ", model_names[workload->model]);
  struct layer_times times = mean_layer_times(host);
  if (!comparison->simulated)
    printf("\"layer_on_share_s\": %.6f, \"layer_alone_s\": %.6f, ", times.on_share_ns / SECOND,
           times.alone_ns / SECOND);
  struct outcome all[SHARINGS];
  sum_loads(comparison, all);
  print_members(comparison, all);
  printf(", \"loads\": {");
  for (int load = 0; load < LOADS; load++) {
    printf("%s\"%s\": {", load == 0 ? "" : ", ", loads[load].name);
    print_members(comparison, comparison->outcomes[load]);
    printf("}");
  }
  printf("}}\n");
}
