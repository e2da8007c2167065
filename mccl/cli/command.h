/* What the subcommands of `mccl` share. */
#ifndef MCCL_CLI_COMMAND_H
#define MCCL_CLI_COMMAND_H

#include <getopt.h>
#include <stdbool.h>
#include <stddef.h>

enum { EXIT_USAGE = 2 };

/* Each takes the whole command line, with `optind` at its first argument, and returns the exit
 * status. */
int bench_main(int argc, char **argv);
int info_main(int argc, char **argv);
int keygen_main(int argc, char **argv);
int run_main(int argc, char **argv);
int sim_main(int argc, char **argv);
int smi_main(int argc, char **argv);

/* Runs a program's `body`, and returns its exit status, or a failure if its output was lost. */
int command_run(int (*body)(int argc, char **argv), int argc, char **argv);

/* Sets the name of the subcommand, with which error messages start. */
void command_set_name(const char *name);
const char *command_name(void);

/* Prints "mccl NAME: " and a line on standard error, without control characters. Returns false. */
bool command_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Calls getopt_long, and takes the short options from the `val` fields of `options`. Unless
 * `anywhere` is set, options end at the first operand. Returns '?' after printing an error, and -1
 * at the end. */
int command_next_option(int argc, char **argv, const struct option *options, bool anywhere);

/* Reads a whole number, or prints an error that names `flag`. */
bool command_read_number(const char *flag, const char *text, int min, int max, int *number);
/* The same for a size such as 64K. */
bool command_read_size(const char *flag, const char *text, size_t *bytes);

/* The memory of this host, or of its cgroup if that is less; 0 if it is not known. */
double command_host_memory_bytes(void);

#endif
