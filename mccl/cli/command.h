/* What the subcommands of `mccl` share. */
#ifndef MCCL_CLI_COMMAND_H
#define MCCL_CLI_COMMAND_H

#include <getopt.h>
#include <stdbool.h>

enum { EXIT_USAGE = 2 };

/* Each takes the whole command line, with `optind` at its first argument, and returns the exit
 * status. */
int bench_main(int argc, char **argv);
int info_main(int argc, char **argv);
int keygen_main(int argc, char **argv);
int run_main(int argc, char **argv);
int smi_main(int argc, char **argv);

/* The subcommand that messages name. */
void command_set_name(const char *name);

/* Prints "mccl NAME: " and a line on standard error, without control characters. Returns false. */
bool command_complain(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* getopt_long for `options`, whose values are their letters if they have one. Unless `anywhere`,
 * options end at the first operand. Returns '?' after complaining, and -1 at the end. */
int command_next_option(int argc, char **argv, const struct option *options, bool anywhere);

/* Reads a whole number, or complains about `flag`. */
bool command_read_number(const char *flag, const char *text, int least, int most, int *number);

#endif
