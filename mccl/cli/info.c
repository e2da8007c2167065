#include <inttypes.h>
#include <mccl.h>
#include <stdio.h>
#include <stdlib.h>

#include "mccl/cli/command.h"
#include "mccl/cli/smi_report.h"

static const char usage[] =
    "usage: mccl info [--ranks N [--ranks-per-host N] [--bytes SIZE]]\n\n"
    "Shows the version, the kernels and cipher chosen for this CPU, the network interfaces and\n"
    "devices, every setting, and the network paths of this user's running ranks. Fails if a\n"
    "setting is not valid.\n\n"
    "With --ranks it shows instead which algorithm each collective of such a job would use.\n\n"
    "  -n, --ranks N            ranks in the job\n"
    "  -p, --ranks-per-host N   how many of them share a host's memory (1)\n"
    "  -b, --bytes SIZE         of a call's larger buffer, as in mccl bench (1M)\n";

static void print_paths(const mcclStatus_t *status, void *has_heading) {
  if (status->pathCount == 0) return;
  if (!*(bool *)has_heading) puts("\nPaths of running ranks");
  *(bool *)has_heading = true;
  printf("  rank %d of communicator %016" PRIx64 ", pid %d\n", status->rank, status->id,
         status->pid);
  smi_print_paths(status->paths, status->pathCount, 4);
}

struct job {
  int ranks, ranks_per_host;
  size_t bytes;
  bool is_described; /* by an option other than --ranks */
};

static bool read_option(struct job *job, int option) {
  job->is_described |= option != 'n';
  switch (option) {
  case 'n': return command_read_number("--ranks", optarg, 1, MCCL_MAX_RANKS, &job->ranks);
  case 'p':
    return command_read_number("--ranks-per-host", optarg, 1, MCCL_MAX_RANKS, &job->ranks_per_host);
  case 'b': return command_read_size("--bytes", optarg, &job->bytes);
  default: return false;
  }
}

static bool check_job(const struct job *job) {
  if (job->ranks == 0)
    return !job->is_described || command_error("say how many ranks the job has, with --ranks");
  return job->ranks_per_host <= job->ranks ||
         command_error("--ranks-per-host is %d, but there are only %d ranks", job->ranks_per_host,
                       job->ranks);
}

int info_main(int argc, char **argv) {
  static const struct option options[] = {{"ranks", required_argument, NULL, 'n'},
                                          {"ranks-per-host", required_argument, NULL, 'p'},
                                          {"bytes", required_argument, NULL, 'b'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};
  struct job job = {.ranks_per_host = 1, .bytes = 1 << 20};
  int option;
  while ((option = command_next_option(argc, argv, options, false)) != -1 && option != 'h')
    if (!read_option(&job, option)) return EXIT_USAGE;
  if (option == 'h' || optind != argc) {
    fputs(usage, option == 'h' ? stdout : stderr);
    return option == 'h' ? EXIT_SUCCESS : EXIT_USAGE;
  }
  if (!check_job(&job)) return EXIT_USAGE;
  char *report = NULL;
  mcclResult_t result =
      job.ranks ? mcclGetAlgorithmInfo(job.ranks, job.ranks_per_host, job.bytes, &report)
                : mcclGetInfo(&report);
  if (result != mcclSuccess) {
    command_error("%s", mcclGetLastError(NULL));
    return EXIT_FAILURE;
  }
  fputs(report, stdout);
  free(report);
  /* The report is still of use where /proc cannot be read. */
  if (!job.ranks) mcclVisitRanks(print_paths, &(bool){false});
  return EXIT_SUCCESS;
}
