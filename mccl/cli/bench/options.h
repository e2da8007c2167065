/* The command line of `mccl bench`, which `mccl sim` extends. */
#ifndef MCCL_CLI_BENCH_OPTIONS_H
#define MCCL_CLI_BENCH_OPTIONS_H

#include <getopt.h>
#include <limits.h>

#include "mccl/cli/bench/operations.h"

/* Whose time is reported, numbered as in nccl-tests. */
enum average { AVERAGE_RANK_0, AVERAGE_MEAN, AVERAGE_MIN, AVERAGE_MAX };

enum { EVERY_ROOT = -1 };

struct options {
  const struct bench_operation *operation;
  int ranks; /* 0: not given */
  size_t min_bytes, max_bytes;
  size_t step_bytes; /* 0: multiply by the factor */
  int step_factor;
  int iterations, warmups, calls_per_group, checks;
  int average;
  int library_memory;                /* 1: buffers come from mcclMemAlloc */
  const struct element_type *type;   /* NULL: all */
  const struct reduction *reduction; /* NULL: all */
  int root;
  mcclMxFormat_t wire; /* 0: none */
  mcclMxInfo_t wire_info;
  const char *json_path; /* NULL: none; "-": standard output, in place of the table */
  bool help;
};

/* More flags, whose `val` is FIRST_EXTRA_FLAG or above. The list ends with a NULL name. */
struct extra_flags {
  const struct option *flags;
  bool (*read)(void *subject, int flag, const char *text);
  void *subject;
};

enum { FIRST_EXTRA_FLAG = 2 * CHAR_MAX, MOST_EXTRA_FLAGS = 32 };

extern const char options_usage[];
extern const struct options options_defaults;

/* `options` holds the defaults, and `extra` may be NULL. Returns false after printing an error. */
bool options_parse(struct options *options, const struct extra_flags *extra, int argc, char **argv);
/* Whether the options suit a job of this size. If not, it prints an error. */
bool options_fit_ranks(const struct options *options, int ranks);

/* The size that follows `bytes` in the sweep. */
size_t options_next_size(const struct options *options, size_t bytes);

/* Whether the options select this type, and this operator on it. */
bool options_want_type(const struct options *options, const struct element_type *type);
bool options_want_reduction(const struct options *options, const struct element_type *type,
                            const struct reduction *reduction);

#endif
