/* `mccl bench` either starts a job of copies of itself, or is a rank of one. */
#include <stdio.h>
#include <stdlib.h>
#include <uv.h>

#include "mccl/cli/bench/rank.h"
#include "mccl/cli/command.h"
#include "mccl/cli/launch.h"

enum { DEFAULT_RANKS = 2 };

static int number_in(const char *variable) {
  const char *text = getenv(variable);
  long number = text ? strtol(text, NULL, 10) : 0;
  return number > 0 && number <= INT_MAX ? (int)number : 0;
}

/* The size of the job in which this process is a rank; 0 if it should start one. */
static int launcher_world_size(const struct options *options) {
  static const struct {
    const char *rank, *size;
  } launchers[] = {{"RANK", "WORLD_SIZE"},
                   {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                   {"PMI_RANK", "PMI_SIZE"},
                   {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}};
  for (size_t i = 0; i < sizeof launchers / sizeof *launchers; i++) {
    int ranks = getenv(launchers[i].rank) ? number_in(launchers[i].size) : 0;
    /* A job of one, such as an interactive shell, may start a job of its own. */
    if (ranks) return ranks == 1 && options->ranks > 1 ? 0 : ranks;
  }
  /* With -pmi-port, MPICH gives no size, and start-up will say so. */
  if (getenv("PMI_ID") && !options->ranks) return number_in("MPI_LOCALNRANKS");
  /* A Slurm batch script has these variables too. With --ranks, it starts a job instead of joining
   * one. */
  return getenv("SLURM_PROCID") && !options->ranks ? number_in("SLURM_NTASKS") : 0;
}

/* Checked in advance, since Linux overcommits memory and would then kill a process that uses it. */
static bool fits_memory(const struct options *options, int local_ranks) {
  double needed = 2 * (double)options->max_bytes * local_ranks;
  double memory = command_host_memory_bytes();
  if (needed <= memory || memory == 0) return true;
  return command_error("the buffers need %.1f GiB, and this host has %.1f GiB: lower -e",
                       needed / 0x1p30, memory / 0x1p30);
}

static bool fits_ranks(const struct options *options, int ranks) {
  if (options->ranks && options->ranks != ranks)
    return command_error("--ranks is %d, but the launcher started %d: leave it out", options->ranks,
                         ranks);
  return options_fit_ranks(options, ranks);
}

int bench_main(int argc, char **argv) {
  struct options options = options_defaults;
  if (!options_parse(&options, NULL, argc, argv)) return EXIT_USAGE;
  if (options.help) {
    fputs(options_usage, stdout);
    return EXIT_SUCCESS;
  }

  int ranks = launcher_world_size(&options);
  if (ranks)
    return fits_ranks(&options, ranks) && fits_memory(&options, 1) ? rank_run(&options)
                                                                   : EXIT_USAGE;

  ranks = options.ranks ? options.ranks : DEFAULT_RANKS;
  if (!fits_ranks(&options, ranks) || !fits_memory(&options, ranks)) return EXIT_USAGE;
  char program[PATH_MAX] = "/proc/self/exe";
  uv_exepath(program, &(size_t){sizeof program});
  return launch(&(struct launch_options){.program = program,
                                         .arguments = argv,
                                         .ranks = ranks,
                                         .bind = true,
                                         .grace_seconds = DEFAULT_GRACE_SECONDS});
}
