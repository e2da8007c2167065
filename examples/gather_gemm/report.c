#include "report.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct summary {
  double median, least, greatest;
};

static int compare_doubles(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static struct summary summarize(const double *values, int count) {
  double sorted[MAX_ROUNDS];
  memcpy(sorted, values, (size_t)count * sizeof *values);
  qsort(sorted, (size_t)count, sizeof *sorted, compare_doubles);
  return (struct summary){(sorted[(count - 1) / 2] + sorted[count / 2]) / 2, sorted[0],
                          sorted[count - 1]};
}

/* The part of the gather's time that overlapping does not add to the multiplications' time. Each
 * round is compared within itself. */
static struct summary summarize_hidden(const struct timings *timings, int rounds) {
  double hidden[MAX_ROUNDS];
  for (int round = 0; round < rounds; round++) {
    double exposed = timings->seconds[OVERLAPPED][round] - timings->seconds[COMPUTE_ONLY][round];
    hidden[round] = 1 - exposed / timings->seconds[GATHER_ONLY][round];
  }
  return summarize(hidden, rounds);
}

static void print_json(const struct problem *problem, const struct timings *timings, double error) {
  static const char *const names[RUNS] = {"gather", "serial", "compute", "overlapped"};
  const struct options *options = &problem->options;
  printf("{\"ranks\": %d, \"m\": %d, \"k\": %d, \"n\": %d, \"wire\": \"%s\", "
         "\"activation\": \"%s\", \"rounds\": %d, ",
         problem->ranks, options->m, options->k, options->n, options->wire_info.name,
         options->activation_name, options->rounds);
  for (enum run run = 0; run < RUNS; run++) {
    struct summary time = summarize(timings->seconds[run], options->rounds);
    printf("\"%s_s\": %.6f, \"%s_range_s\": [%.6f, %.6f], ", names[run], time.median, names[run],
           time.least, time.greatest);
  }
  if (problem->ranks > 1) {
    struct summary hidden = summarize_hidden(timings, options->rounds);
    printf("\"hidden\": %.4f, \"hidden_range\": [%.4f, %.4f], ", hidden.median, hidden.least,
           hidden.greatest);
  }
  printf("\"relative_error\": %.3e}\n", error);
}

static void print_text(const struct problem *problem, const struct timings *timings, double error) {
  static const char *const names[RUNS] = {"gather alone", "in turn", "compute alone", "overlapped"};
  const struct options *options = &problem->options;
  printf("%d ranks, m = %d, k = %d, n = %d, wire %s, activation %s; median and range of %d\n",
         problem->ranks, options->m, options->k, options->n, options->wire_info.name,
         options->activation_name, options->rounds);
  for (enum run run = 0; run < RUNS; run++) {
    struct summary time = summarize(timings->seconds[run], options->rounds);
    printf("%-15s %.3f s (%.3f to %.3f)\n", names[run], time.median, time.least, time.greatest);
  }
  if (problem->ranks > 1) {
    struct summary hidden = summarize_hidden(timings, options->rounds);
    printf("gather hidden   %.0f%% (%.0f%% to %.0f%%)%s\n", 100 * hidden.median, 100 * hidden.least,
           100 * hidden.greatest,
           hidden.greatest - hidden.least > 1 ? ": the gather is too short beside the noise" : "");
  }
  printf("relative error  %.1e\n", error);
}

void report(const struct problem *problem, const struct timings *timings, double error) {
  (problem->options.json ? print_json : print_text)(problem, timings, error);
  if (fflush(stdout) == 0) return;
  perror("gather_gemm: cannot write the report");
  exit(EXIT_FAILURE);
}
