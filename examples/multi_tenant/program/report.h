/* Prints a comparison, for people or as JSON. */
#ifndef PROGRAM_REPORT_H
#define PROGRAM_REPORT_H

#include "program/experiment.h"

struct comparison {
  const struct host *host;
  bool simulated; /* then there are no layer times, and no outcome for KERNEL */
  struct outcome outcomes[LOADS][SHARINGS];
};

void report_text(const struct comparison *comparison);
void report_json(const struct comparison *comparison);

#endif
