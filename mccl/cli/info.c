#include <mccl.h>
#include <stdio.h>
#include <stdlib.h>

#include "mccl/cli/command.h"

static const char usage[] =
    "usage: mccl info\n\n"
    "Shows the version, the kernels and cipher chosen for this CPU, the network interfaces and\n"
    "devices, and every setting. Fails if a setting is not valid.\n";

int info_main(int argc, char **argv) {
  static const struct option options[] = {{"help", no_argument, NULL, 'h'}, {0}};
  int option = command_next_option(argc, argv, options, false);
  if (option == '?') return EXIT_USAGE;
  if (option == 'h' || optind != argc) {
    fputs(usage, option == 'h' ? stdout : stderr);
    return option == 'h' ? EXIT_SUCCESS : EXIT_USAGE;
  }
  char *report = NULL;
  if (mcclGetInfo(&report) != mcclSuccess) {
    command_error("%s", mcclGetLastError(NULL));
    return EXIT_FAILURE;
  }
  fputs(report, stdout);
  free(report);
  return EXIT_SUCCESS;
}
