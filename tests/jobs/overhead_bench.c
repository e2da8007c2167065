/* Reports what MCCL costs apart from its calls: memory, and the time to start and to split. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/bulk.h"
#include "tests/support/job.h"
#include "tests/support/usage.h"

enum { SPLITS = 21, STARTS = 3 };

static const char *const transports_names[] = {"shm", "udp", "tcp", "mixed"};

/* Each rank's own figures. */
struct figures {
  double first[JOB_MAX_RANKS], second[JOB_MAX_RANKS];
};

static double largest(const double *values, int count) {
  double most = values[0];
  for (int i = 1; i < count; i++) most = values[i] > most ? values[i] : most;
  return most;
}

static int compare_doubles(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *values, size_t count) {
  qsort(values, count, sizeof *values, compare_doubles);
  return values[count / 2];
}

/* The growth from before start-up. Small messages are repeated, so that every queue gets to fill.
 */
static void measure_memory(struct rank *self) {
  struct figures *figures = self->shared;
  size_t bytes = (size_t)self->job->variant, count = bytes / sizeof(uint32_t);
  uint32_t *values = pattern_create(count, (uint32_t)self->index);
  rank_meet(self);
  double resident = usage_resident_mib(), proportional = usage_proportional_mib();
  OK(rank_join(self, &self->comm, NULL));
  OK(mcclAllReduce(values, values, count, mcclUint32, mcclSum, self->comm, NULL));
  pattern_check_sum(values, count, 0, self->ranks);
  for (size_t moved = bytes; moved < 64 * MI; moved += bytes)
    OK(mcclAllReduce(values, values, count, mcclUint32, mcclSum, self->comm, NULL));
  figures->first[self->index] = usage_peak_resident_mib() - resident;
  figures->second[self->index] = usage_proportional_mib() - proportional;
  rank_meet(self);
  free(values);
}

static void report_memory(enum job_transports transports) {
  for (size_t mib = 1; mib <= KI; mib *= KI) {
    const struct figures *figures = job_run(&(struct job){.body = measure_memory,
                                                          .ranks = 8,
                                                          .transports = transports,
                                                          .hosts = "00001111",
                                                          .manual_start = true,
                                                          .variant = (long)(mib * MI)});
    printf("%-5s  8 ranks, all-reduce of %4zu MiB: %5.1f MiB a rank at the peak"
           " (%.1f with shared pages divided)\n",
           transports_names[transports], mib, largest(figures->first, 8),
           largest(figures->second, 8));
  }
}

/* Up to the end of a first call, so that links made on first use count. */
static void measure_start(struct rank *self) {
  struct figures *figures = self->shared;
  double start = seconds_now();
  OK(mcclCommInitFromEnv(&self->comm, NULL));
  OK(checked_all_reduce(self->comm, 1, 0));
  figures->first[self->index] = seconds_now() - start;
  rank_meet(self);
}

static void report_start(enum job_transports transports) {
  double seconds[STARTS];
  for (int i = 0; i < STARTS; i++) {
    const struct figures *figures = job_run(&(struct job){
        .body = measure_start, .ranks = 64, .transports = transports, FROM_VARIABLES});
    seconds[i] = largest(figures->first, 64);
  }
  printf("%-5s 64 ranks start and reduce once:  %6.3f s (median of %d)\n",
         transports_names[transports], median(seconds, STARTS), STARTS);
}

static void measure_split(struct rank *self) {
  struct figures *figures = self->shared;
  double seconds[SPLITS];
  for (int i = 0; i < SPLITS; i++) {
    mcclComm_t part;
    OK(mcclBarrier(self->comm, NULL));
    double start = seconds_now();
    OK(mcclCommSplit(self->comm, 0, 0, &part, NULL));
    OK(checked_all_reduce(part, 1, 0));
    seconds[i] = seconds_now() - start;
    OK(mcclCommDestroy(part));
  }
  figures->first[self->index] = median(seconds, SPLITS);
}

static void report_split(enum job_transports transports) {
  const struct figures *figures =
      job_run(&(struct job){.body = measure_split, .ranks = 4, .transports = transports});
  printf("%-5s  4 ranks split and reduce once:  %6.2f ms (median of %d)\n",
         transports_names[transports], 1e3 * largest(figures->first, 4), SPLITS);
}

int main(int argc, char **argv) {
  static const struct {
    const char *name;
    void (*report)(enum job_transports);
  } parts[] = {{"memory", report_memory}, {"start", report_start}, {"split", report_split}};
  check_detach();
  bool ran = false;
  for (size_t part = 0; part < LENGTH(parts); part++) {
    if (argc > 1 && strcmp(argv[1], parts[part].name) != 0) continue;
    for (enum job_transports transports = TRANSPORTS_SHM; transports <= TRANSPORTS_MIXED;
         transports++)
      parts[part].report(transports);
    ran = true;
  }
  if (!ran) fprintf(stderr, "usage: %s [memory|start|split]\n", argv[0]);
  return ran ? EXIT_SUCCESS : EXIT_FAILURE;
}
