/* Several jobs share one host's cores by deadline, after AuRORA. See ../README.md. */
#include <cblas.h>
#include <stdio.h>
#include <stdlib.h>

#include "engines/cores.h"
#include "engines/table_file.h"
#include "program/bench.h"
#include "program/options.h"
#include "program/report.h"
#include "program/simulation.h"

enum { SIMULATED_ENGINES = 16, MIN_TENANTS = 4 };

/* The default latency targets. Tenants that share a core delay each other, so theirs is looser, or
 * the static split would miss nearly every deadline. */
static const double TARGET = 1.25, TARGET_ON_SHARED_CORES = 2;

static void check(mcclResult_t result) {
  if (result == mcclSuccess) return;
  fprintf(stderr, "multi_tenant: %s\n", error_text());
  exit(EXIT_FAILURE);
}

static struct engine_set choose_engines(const struct options *options) {
  int wanted = options->workload.engines;
  if (options->simulate) return set_of_first(wanted ? wanted : SIMULATED_ENGINES);
  struct engine_set engines;
  check(cores_usable(&engines));
  if (wanted > set_count(&engines)) {
    error_set(mcclInvalidArgument,
              "the affinity mask and CPU quota allow only %d: give that or fewer",
              set_count(&engines));
    options_refuse("--engines", error_text());
  }
  int position = 0;
  for_each_engine(engine, &engines) {
    if (wanted && position++ >= wanted) set_remove(&engines, engine);
  }
  return engines;
}

static struct host describe_host(const struct options *options) {
  struct host host = {.workload = options->workload,
                      .engines = choose_engines(options),
                      .table_fd = -1,
                      .ranks = options->ranks};
  struct workload *workload = &host.workload;
  workload->engines = set_count(&host.engines);
  if (workload->tenants == 0) {
    workload->tenants = workload->engines / 2;
    if (workload->tenants < MIN_TENANTS) workload->tenants = MIN_TENANTS;
    if (workload->tenants > MAX_WORKLOAD_TENANTS) workload->tenants = MAX_WORKLOAD_TENANTS;
  }
  if (workload->target == 0)
    workload->target = workload->tenants > workload->engines ? TARGET_ON_SHARED_CORES : TARGET;
  if (options->simulate && workload->tenants > workload->engines)
    options_refuse("--simulate", "give at least as many --engines as --tenants");
  if (options->shared && table_file_open(options->table, &host.table_fd) != mcclSuccess) {
    fprintf(stderr, "multi_tenant: %s: %s\n", options->table ? "--table" : "--shared",
            error_text());
    exit(EXIT_FAILURE);
  }
  if (!options->shared) check(table_file_private(&host.table_fd));
  return host;
}

static void bench(const struct host *host, bool json) {
  struct timings timings;
  check(bench_run(host, &timings));
  printf(json ? "{\"acquire_release_ns\": %.1f, \"reclaim_ms\": %.1f}\n"
              : "an acquire and a release take %.1f ns\n"
                "a waiter had a killed tenant's engines within %.1f ms\n",
         timings.pair_ns, (double)timings.reclaim_ns / MILLISECOND);
}

static void simulate(struct comparison *comparison) {
  for (int load = 0; load < LOADS; load++) {
    comparison->outcomes[load][STATIC] = simulate_static(&comparison->host->workload, load);
    comparison->outcomes[load][RUNTIME] = simulate_runtime(&comparison->host->workload, load);
  }
}

static void measure(struct host *host, struct comparison *comparison) {
  openblas_set_num_threads(1);           /* the thread pool splits the work */
  setenv("MCCL_SOCKET_IFNAME", "lo", 0); /* all ranks are on this host */
  check(experiment_calibrate(host));
  for (int load = 0; load < LOADS; load++)
    for (enum sharing sharing = 0; sharing < SHARINGS; sharing++)
      check(experiment_run(host, load, sharing, &comparison->outcomes[load][sharing]));
}

int main(int argc, char **argv) {
  struct options options = options_parse(argc, argv);
  struct host host = describe_host(&options);
  struct comparison comparison = {.host = &host, .simulated = options.simulate};
  if (options.bench) {
    bench(&host, options.json);
  } else {
    if (options.simulate)
      simulate(&comparison);
    else
      measure(&host, &comparison);
    (options.json ? report_json : report_text)(&comparison);
  }
  if (fflush(stdout) != 0) check(error_from_errno("write the report"));
  return EXIT_SUCCESS;
}
