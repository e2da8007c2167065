#include <mccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "mccl/cli/command.h"
#include "mccl/cli/launch.h"

static const char usage[] =
    "usage: mccl run -n RANKS [OPTION...] PROGRAM [ARGUMENT...]\n\n"
    "Starts RANKS copies of PROGRAM on this host, with the variables that torchrun sets.\n\n"
    "  -n, --ranks RANKS    from 1 to 4096\n"
    "  -k, --keep-going     let the other ranks go on when one dies\n"
    "      --respawn N      the same, and start up to N replacements for ranks that die\n"
    "  -b, --bind           give each rank cores of its own, if there are enough\n"
    "      --grace SECONDS  time from a request to stop until SIGKILL (5)\n";

int run_main(int argc, char **argv) {
  enum { GRACE = CHAR_MAX + 1, RESPAWN, MAX_GRACE_SECONDS = 24 * 60 * 60 };
  static const struct option options[] = {{"ranks", required_argument, NULL, 'n'},
                                          {"keep-going", no_argument, NULL, 'k'},
                                          {"bind", no_argument, NULL, 'b'},
                                          {"grace", required_argument, NULL, GRACE},
                                          {"respawn", required_argument, NULL, RESPAWN},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};
  struct launch_options job = {.grace_seconds = DEFAULT_GRACE_SECONDS};
  for (int option; (option = command_next_option(argc, argv, options, false)) != -1;) {
    bool valid = true;
    switch (option) {
    case 'n':
      if (strcmp(optarg, "p") == 0 && optind < argc) optarg = argv[optind++]; /* mpirun's -np */
      valid = command_read_number("-n", optarg, 1, MCCL_MAX_RANKS, &job.ranks);
      break;
    case 'k': job.keep_going = true; break;
    case 'b': job.bind = true; break;
    case GRACE:
      valid = command_read_number("--grace", optarg, 0, MAX_GRACE_SECONDS, &job.grace_seconds);
      break;
    case RESPAWN:
      valid = command_read_number("--respawn", optarg, 0, INT_MAX, &job.respawns);
      job.keep_going = job.has_run_dir = true;
      break;
    case 'h': fputs(usage, stdout); return EXIT_SUCCESS;
    default: valid = false;
    }
    if (!valid) return EXIT_USAGE;
  }
  if (job.ranks == 0 || optind == argc) {
    command_error("%s, as in: mccl run -n 4 ./program",
                  job.ranks ? "name a program" : "give the number of ranks");
    return EXIT_USAGE;
  }
  job.program = argv[optind];
  job.arguments = argv + optind;
  return launch(&job);
}
