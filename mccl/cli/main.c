#include <mccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "mccl/cli/command.h"

static const struct subcommand {
  const char *name;
  int (*main)(int argc, char **argv);
  const char *summary;
} commands[] = {
    {"run", run_main, "start the ranks of a program on this host"},
    {"bench", bench_main, "time an operation and check its results"},
    {"sim", sim_main, "time an operation on a simulated network"},
    {"keygen", keygen_main, "make the key file for a job across hosts"},
    {"info", info_main, "show what the library finds on this host"},
    {"smi", smi_main, "show what the running ranks on this host are doing"},
};
enum { COMMAND_COUNT = sizeof commands / sizeof *commands };

static void print_usage(FILE *stream) {
  fputs("usage: mccl COMMAND [ARGUMENT...]\n\n", stream);
  for (int i = 0; i < COMMAND_COUNT; i++)
    fprintf(stream, "  %-8s%s\n", commands[i].name, commands[i].summary);
  fputs("\nEach command takes --help. mccl --version prints the version.\n", stream);
}

static int dispatch(int argc, char **argv) {
  if (argc < 2) {
    print_usage(stderr);
    return EXIT_USAGE;
  }
  const char *word = argv[1];
  if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0) {
    print_usage(stdout);
    return EXIT_SUCCESS;
  }
  if (strcmp(word, "--version") == 0) {
    printf("mccl %d.%d.%d\n", MCCL_MAJOR, MCCL_MINOR, MCCL_PATCH);
    return EXIT_SUCCESS;
  }
  for (int i = 0; i < COMMAND_COUNT; i++) {
    if (strcmp(word, commands[i].name) != 0) continue;
    command_set_name(commands[i].name);
    optind = 2;
    return commands[i].main(argc, argv);
  }
  command_error("unknown command \"%s\"", word);
  print_usage(stderr);
  return EXIT_USAGE;
}

int main(int argc, char **argv) { return command_run(dispatch, argc, argv); }
