/* The command line. */
#ifndef PROGRAM_OPTIONS_H
#define PROGRAM_OPTIONS_H

#include "program/workload.h"

enum { MAX_WORKLOAD_TENANTS = 32 }; /* which leaves slots for the ranks */

struct options {
  struct workload workload; /* its tenants and engines are 0 unless given */
  int ranks;
  bool shared;       /* use a named table */
  const char *table; /* its path, or NULL for the host's */
  bool simulate, bench, json;
};

/* Exits after --help, or with status 2 on a mistake. */
struct options options_parse(int argc, char **argv);
_Noreturn void options_refuse(const char *flag, const char *hint);

#endif
