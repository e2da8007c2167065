/* The report behind `mccl info --ranks`. */
#include <mccl.h>
#include <stdio.h>
#include <stdlib.h>

#include "mccl/base/arguments.h"
#include "mccl/plan/choice.h"
#include "mccl/plan/topology.h"

static const struct {
  enum collective collective;
  bool has_blocks; /* Its larger buffer holds the count once for each rank. */
} shown[] = {{COLLECTIVE_ALL_REDUCE, false},    {COLLECTIVE_REDUCE, false},
             {COLLECTIVE_REDUCE_SCATTER, true}, {COLLECTIVE_BROADCAST, false},
             {COLLECTIVE_ALL_GATHER, true},     {COLLECTIVE_GATHER, true},
             {COLLECTIVE_SCATTER, true},        {COLLECTIVE_ALL_TO_ALL, true},
             {COLLECTIVE_BARRIER, false}};

static bool write_choices(FILE *out, const struct topology *topology, const struct tuning *tuning,
                          size_t bytes) {
  fprintf(out, "Algorithms for %zu bytes of float32 (ranks %d, hosts %d, MCCL_ALGO=%s)\n", bytes,
          topology->ranks, topology->hosts, settings_algorithm_name(tuning->choice));
  fprintf(out, "  %-14s %12s  %-25s %s\n", "call", "count", "algorithm", "peers of rank 0");
  for (size_t i = 0; i < sizeof shown / sizeof *shown; i++) {
    size_t count = bytes / sizeof(float) / (shown[i].has_blocks ? (size_t)topology->ranks : 1);
    union signature signature = {.collective = (uint8_t)shown[i].collective,
                                 .type = mcclFloat32,
                                 .count = shown[i].collective == COLLECTIVE_BARRIER ? 0 : count};
    struct choice choice = choice_make(tuning, topology, &signature, sizeof(float), sizeof(float));
    struct plan *plan = choice_build_plan(choice, topology, 0);
    if (!plan) return false;
    fprintf(out, "  %-14s %12zu  %-25s %d\n", collective_name(shown[i].collective),
            (size_t)signature.count, algorithm_name(choice.algorithm), plan->peer_count);
    plan_free(plan);
  }
  return true;
}

static bool make_topology(struct topology *topology, int ranks, int ranks_per_host) {
  int *leaders = malloc((size_t)ranks * sizeof *leaders);
  if (!leaders) return false;
  for (int rank = 0; rank < ranks; rank++) leaders[rank] = rank - rank % ranks_per_host;
  bool made = topology_init(topology, 0, ranks, leaders);
  free(leaders);
  return made;
}

static mcclResult_t write_report(int ranks, int ranks_per_host, size_t bytes, char **report) {
  if (!report) return refuse_null("report");
  *report = NULL;
  if (ranks < 1 || ranks > MCCL_MAX_RANKS)
    return error_raise(mcclInvalidArgument, "nRanks is %d, and must be from 1 to %d", ranks,
                       MCCL_MAX_RANKS);
  if (ranks_per_host < 1 || ranks_per_host > ranks)
    return error_raise(mcclInvalidArgument, "a host has %d ranks, and must have from 1 to %d",
                       ranks_per_host, ranks);
  struct settings settings;
  mcclResult_t result = check_count(bytes, 1, 1);
  if (result == mcclSuccess) result = settings_read(&settings);
  if (result != mcclSuccess) return result;

  struct topology topology;
  if (!make_topology(&topology, ranks, ranks_per_host)) return error_no_memory();
  struct tuning tuning = tuning_compute(&topology, settings.algorithm, settings.tile_bytes,
                                        (struct job_conditions){0});
  char *text = NULL;
  size_t length = 0;
  FILE *out = open_memstream(&text, &length);
  bool written = out && write_choices(out, &topology, &tuning, bytes);
  if (out) written &= fclose(out) == 0;
  topology_free(&topology);
  if (!written || !text) {
    free(text);
    return error_no_memory();
  }
  *report = text;
  return mcclSuccess;
}

mcclResult_t mcclGetAlgorithmInfo(int nRanks, int ranksPerHost, size_t bytes, char **report) {
  return error_in(__func__, write_report(nRanks, ranksPerHost, bytes, report));
}
