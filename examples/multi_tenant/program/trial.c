#include "program/trial.h"

#include <math.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "engines/cores.h"
#include "program/model.h"
#include "program/processes.h"

#define PATIENCE_NS (60 * SECOND)
enum { SAMPLE_LAYERS = 8, MOST_SAMPLES = 256 };

/* Shared with the processes. */
struct trial {
  const struct host *host;
  enum sharing sharing;
  int load;
  int processes, ranks; /* the last `ranks` processes are one tenant */
  mcclResult_t (*work)(struct trial *trial, struct model *model, struct tenant *tenant, int index);
  struct gate id_gate, start_gate, end_gate;
  mcclUniqueId id;
  struct tally tallies[MAX_TENANTS]; /* by process */
  double layer_ns[MAX_TENANTS];
};

static int rank_of(const struct trial *trial, int index) {
  int rank = index - (trial->processes - trial->ranks);
  return rank > 0 ? rank : 0;
}

static mcclResult_t serve_requests(struct trial *trial, struct model *model, struct tenant *tenant,
                                   int index) {
  const struct host *host = trial->host;
  struct requests requests =
      requests_begin(&host->workload, trial->load, index - rank_of(trial, index), &host->pace);
  /* One request warms the caches, and starts the threads. */
  mcclResult_t result = model_serve(model, tenant, requests.layers, moment_now());
  if (result != mcclSuccess) return result;
  int64_t start_ns = gate_pass(&trial->start_gate, trial->processes);
  while (result == mcclSuccess && requests_next(&requests)) {
    int64_t arrival_ns = start_ns + requests.arrival_ns;
    moment_sleep_until(arrival_ns);
    result = model_serve(model, tenant, requests.layers, arrival_ns + requests.target_ns);
    tally_add(&trial->tallies[index], &requests, moment_now() - start_ns);
  }
  if (result != mcclSuccess) return result;
  /* The check must not take a core from a tenant that is still serving. */
  gate_pass(&trial->end_gate, trial->processes);
  return model_check(model, requests.layers);
}

static int compare_doubles(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *values, int count) {
  qsort(values, (size_t)count, sizeof *values, compare_doubles);
  return values[count / 2];
}

static mcclResult_t time_layers(struct trial *trial, struct model *model, struct tenant *tenant,
                                int index) {
  double samples[MOST_SAMPLES];
  int count = 0;
  int64_t now_ns = gate_pass(&trial->start_gate, trial->processes);
  int64_t end_ns = now_ns + (int64_t)(fmin(trial->host->workload.seconds, 0.7) * SECOND);
  do {
    mcclResult_t result = model_serve(model, tenant, SAMPLE_LAYERS, now_ns);
    if (result != mcclSuccess) return result;
    int64_t before_ns = now_ns;
    now_ns = moment_now();
    samples[count++] = (double)(now_ns - before_ns) / SAMPLE_LAYERS;
  } while (count < MOST_SAMPLES && now_ns < end_ns);
  trial->layer_ns[index] = median(samples, count);
  return mcclSuccess;
}

static mcclResult_t join_ranks(struct trial *trial, int rank, mcclComm_t *comm) {
  mcclResult_t result = rank == 0 ? mcclGetUniqueId(&trial->id) : mcclSuccess;
  if (result != mcclSuccess) return fault_from_mccl(result);
  gate_pass(&trial->id_gate, trial->ranks);
  return fault_from_mccl(mcclCommInitRank(comm, trial->ranks, trial->id, rank));
}

static mcclResult_t work_at_table(struct trial *trial, struct table *table, int index) {
  int rank = rank_of(trial, index);
  int ranks = index >= trial->processes - trial->ranks ? trial->ranks : 1;
  mcclComm_t comm = NULL;
  struct model model = {0};
  struct tenant tenant;
  mcclResult_t result = ranks > 1 ? join_ranks(trial, rank, &comm) : mcclSuccess;
  if (result == mcclSuccess) result = model_create(&model, comm, rank, ranks);
  if (result == mcclSuccess)
    result = tenant_start(&tenant, table, trial->sharing == RUNTIME ? BY_RUNTIME : BY_KERNEL,
                          PATIENCE_NS);
  if (result != mcclSuccess) return result; /* and the process ends */
  result = trial->work(trial, &model, &tenant, index);
  tenant_stop(&tenant);
  if (comm) mcclCommDestroy(comm);
  model_destroy(&model);
  return result;
}

static mcclResult_t be_rank(void *context, int index) {
  struct trial *trial = context;
  const struct host *host = trial->host;
  struct engine_set cores = host->engines;
  if (trial->sharing == STATIC)
    cores = workload_share(&host->workload, &host->engines, index - rank_of(trial, index));
  prctl(PR_SET_TIMERSLACK, 1); /* requests arrive on time */
  struct table table;
  mcclResult_t result = cores_confine(pthread_self(), &cores);
  if (result == mcclSuccess) result = table_join(&table, host->table_fd, &cores);
  if (result != mcclSuccess) return result;
  result = work_at_table(trial, &table, index);
  table_leave(&table);
  return result;
}

static mcclResult_t run(struct trial *trial) {
  struct trial *shared =
      mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) return fault_from_errno("map memory for the results");
  *shared = *trial;
  int64_t timeout_ns = PATIENCE_NS + (int64_t)(10 * trial->host->workload.seconds * SECOND);
  mcclResult_t result = processes_run(trial->processes, be_rank, shared, timeout_ns);
  *trial = *shared;
  munmap(shared, sizeof *shared);
  return result;
}

static mcclResult_t measure(const struct host *host, enum sharing sharing, int processes,
                            double *layer_ns) {
  struct trial trial = {
      .host = host, .sharing = sharing, .processes = processes, .ranks = 1, .work = time_layers};
  mcclResult_t result = run(&trial);
  *layer_ns = median(trial.layer_ns, processes);
  return result;
}

mcclResult_t trial_calibrate(struct host *host) {
  const struct workload *workload = &host->workload;
  int shares = workload->tenants < workload->engines ? workload->tenants : workload->engines;
  mcclResult_t result = measure(host, KERNEL, 1, &host->pace.alone_ns);
  return result == mcclSuccess ? measure(host, STATIC, shares, &host->pace.on_share_ns) : result;
}

mcclResult_t trial_run(const struct host *host, int load, enum sharing sharing,
                       struct outcome *outcome) {
  struct trial trial = {.host = host,
                        .sharing = sharing,
                        .load = load,
                        .processes = host->workload.tenants + host->ranks - 1,
                        .ranks = host->ranks,
                        .work = serve_requests};
  mcclResult_t result = run(&trial);
  *outcome = outcome_of(trial.tallies, host->workload.tenants);
  return result;
}
