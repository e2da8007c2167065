#include "program/experiment.h"

#include <math.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "engines/cores.h"
#include "program/model.h"
#include "program/processes.h"

#define TIMEOUT_NS (60 * SECOND)
enum { MAX_SAMPLES = 256, SAMPLED_CHAIN = 1 /* the size whose layers stand for all */ };
/* The timing of layers ends after this long, even with fewer samples, to keep a run short. */
static const double SAMPLING_SECONDS = 0.7;
/* On a slow host, serving the requests may take this many times as long as their arrival. */
enum { OVERRUN_FACTOR = 10 };

/* Shared with the processes. */
struct experiment {
  const struct host *host;
  enum sharing sharing;
  int load;
  int sampled_size;     /* that all processes take while layers are timed; otherwise -1 */
  int processes, ranks; /* the last `ranks` processes are one tenant */
  mcclResult_t (*work)(struct experiment *experiment, struct model *model, struct tenant *tenant,
                       int index);
  struct barrier id_barrier, start_barrier, end_barrier;
  mcclUniqueId id;
  struct statistics statistics[MAX_TENANTS]; /* by process */
  double layer_ns[MAX_TENANTS];
};

static int rank_of(const struct experiment *experiment, int index) {
  int rank = index - (experiment->processes - experiment->ranks);
  return rank > 0 ? rank : 0;
}

static int tenant_of(const struct experiment *experiment, int index) {
  return index - rank_of(experiment, index);
}

static mcclResult_t serve_request(const struct model *model, struct tenant *tenant,
                                  int64_t arrival_ns, int64_t target_ns) {
  if (clock_now_ns() < arrival_ns) {
    mcclResult_t result = tenant_synchronize(tenant);
    if (result != mcclSuccess) return result;
    clock_sleep_until(arrival_ns);
  }
  return model_serve(model, tenant, arrival_ns, arrival_ns + target_ns);
}

static mcclResult_t serve_requests(struct experiment *experiment, struct model *model,
                                   struct tenant *tenant, int index) {
  const struct host *host = experiment->host;
  int number = tenant_of(experiment, index);
  struct requests requests =
      requests_begin(&host->workload, experiment->load, number, &host->layer_times[number % SIZES]);
  /* One request warms the caches, and starts the threads. */
  mcclResult_t result = serve_request(model, tenant, clock_now_ns(), 0);
  if (result == mcclSuccess) result = tenant_synchronize(tenant);
  if (result != mcclSuccess) return result;
  int64_t start_ns = barrier_wait(&experiment->start_barrier, experiment->processes);
  while (result == mcclSuccess && requests_next(&requests)) {
    result = serve_request(model, tenant, start_ns + requests.arrival_ns, requests.target_ns);
    statistics_add(&experiment->statistics[index], &requests, clock_now_ns() - start_ns);
  }
  if (result == mcclSuccess) result = tenant_synchronize(tenant);
  if (result != mcclSuccess) return result;
  /* The check must not take a core from a tenant that is still serving. */
  barrier_wait(&experiment->end_barrier, experiment->processes);
  return model->check(model);
}

static int compare_doubles(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *values, int count) {
  qsort(values, (size_t)count, sizeof *values, compare_doubles);
  return values[count / 2];
}

static mcclResult_t time_layers(struct experiment *experiment, struct model *model,
                                struct tenant *tenant, int index) {
  double samples[MAX_SAMPLES];
  int count = 0;
  int64_t now_ns = barrier_wait(&experiment->start_barrier, experiment->processes);
  int64_t end_ns =
      now_ns + (int64_t)(fmin(experiment->host->workload.seconds, SAMPLING_SECONDS) * SECOND);
  do {
    mcclResult_t result = model_serve(model, tenant, now_ns, now_ns);
    if (result != mcclSuccess) return result;
    int64_t before_ns = now_ns;
    now_ns = clock_now_ns();
    samples[count++] = (double)(now_ns - before_ns) / model->count;
  } while (count < MAX_SAMPLES && now_ns < end_ns);
  experiment->layer_ns[index] = median(samples, count);
  return mcclSuccess;
}

static mcclResult_t join_ranks(struct experiment *experiment, int rank, mcclComm_t *comm) {
  mcclResult_t result = rank == 0 ? mcclGetUniqueId(&experiment->id) : mcclSuccess;
  if (result != mcclSuccess) return error_from_mccl(result);
  barrier_wait(&experiment->id_barrier, experiment->ranks);
  return error_from_mccl(mcclCommInitRank(comm, experiment->ranks, experiment->id, rank));
}

static mcclResult_t create_model(const struct experiment *experiment, int index, mcclComm_t comm,
                                 struct model *model) {
  enum model_kind kind = experiment->host->workload.model;
  int size = experiment->sampled_size;
  if (size < 0) size = tenant_of(experiment, index) % SIZES;
  if (kind == MINILM) return model_create_minilm(model, request_sizes[kind][size]);
  return model_create_chain(model, request_sizes[kind][size], comm, rank_of(experiment, index),
                            comm ? experiment->ranks : 1);
}

static mcclResult_t run_tenant(struct experiment *experiment, struct table *table, int index) {
  int rank = rank_of(experiment, index);
  int ranks = index >= experiment->processes - experiment->ranks ? experiment->ranks : 1;
  mcclComm_t comm = NULL;
  struct model model = {0};
  struct tenant tenant;
  mcclResult_t result = ranks > 1 ? join_ranks(experiment, rank, &comm) : mcclSuccess;
  if (result == mcclSuccess) result = create_model(experiment, index, comm, &model);
  if (result == mcclSuccess)
    result = tenant_start(&tenant, table, experiment->sharing == RUNTIME ? BY_RUNTIME : BY_KERNEL,
                          TIMEOUT_NS);
  if (result != mcclSuccess) return result; /* and the process ends */
  result = experiment->work(experiment, &model, &tenant, index);
  tenant_stop(&tenant);
  if (comm) mcclCommDestroy(comm);
  model_destroy(&model);
  return result;
}

static mcclResult_t rank_main(void *context, int index) {
  struct experiment *experiment = context;
  const struct host *host = experiment->host;
  struct engine_set cores = host->engines;
  if (experiment->sharing == STATIC)
    cores = workload_share(&host->workload, &host->engines, tenant_of(experiment, index));
  prctl(PR_SET_TIMERSLACK, 1); /* requests arrive on time */
  struct table table;
  mcclResult_t result = cores_set_affinity(pthread_self(), &cores);
  if (result == mcclSuccess) result = table_join(&table, host->table_fd, &cores);
  if (result != mcclSuccess) return result;
  result = run_tenant(experiment, &table, index);
  table_leave(&table);
  return result;
}

static mcclResult_t run(struct experiment *experiment) {
  struct experiment *shared =
      mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) return error_from_errno("map memory for the results");
  *shared = *experiment;
  int64_t timeout_ns =
      TIMEOUT_NS + (int64_t)(OVERRUN_FACTOR * experiment->host->workload.seconds * SECOND);
  mcclResult_t result = processes_run(experiment->processes, rank_main, shared, timeout_ns);
  *experiment = *shared;
  munmap(shared, sizeof *shared);
  return result;
}

static mcclResult_t measure(const struct host *host, enum sharing sharing, int processes, int size,
                            double *layer_ns) {
  struct experiment experiment = {.host = host,
                                  .sharing = sharing,
                                  .sampled_size = size,
                                  .processes = processes,
                                  .ranks = 1,
                                  .work = time_layers};
  mcclResult_t result = run(&experiment);
  *layer_ns = median(experiment.layer_ns, processes);
  return result;
}

static mcclResult_t calibrate(struct host *host, int size) {
  struct layer_times *times = &host->layer_times[size];
  int shares = workload_share_count(&host->workload);
  mcclResult_t result = measure(host, KERNEL, 1, size, &times->alone_ns);
  return result == mcclSuccess ? measure(host, STATIC, shares, size, &times->on_share_ns) : result;
}

mcclResult_t experiment_calibrate(struct host *host) {
  mcclResult_t result = mcclSuccess;
  if (host->workload.model == CHAIN) {
    result = calibrate(host, SAMPLED_CHAIN);
    for (int size = 0; size < SIZES; size++)
      host->layer_times[size] = host->layer_times[SAMPLED_CHAIN];
  } else {
    for (int size = 0; size < SIZES && result == mcclSuccess; size++)
      result = calibrate(host, size);
  }
  return result;
}

mcclResult_t experiment_run(const struct host *host, int load, enum sharing sharing,
                            struct outcome *outcome) {
  struct experiment experiment = {.host = host,
                                  .sharing = sharing,
                                  .load = load,
                                  .sampled_size = -1,
                                  .processes = host->workload.tenants + host->ranks - 1,
                                  .ranks = host->ranks,
                                  .work = serve_requests};
  mcclResult_t result = run(&experiment);
  *outcome = outcome_of(experiment.statistics, host->workload.tenants);
  return result;
}
