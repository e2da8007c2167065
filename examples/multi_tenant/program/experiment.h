/* A workload on real cores, with a process for each rank of each tenant. */
#ifndef PROGRAM_EXPERIMENT_H
#define PROGRAM_EXPERIMENT_H

#include "engines/error.h"
#include "program/workload.h"

enum sharing {
  STATIC,  /* each tenant is confined to its share, with a thread for each core of that */
  KERNEL,  /* each has a thread for every core, and none is pinned */
  RUNTIME, /* each runs on the engines that the runtime grants it */
  SHARINGS
};

struct host {
  struct workload workload;
  struct engine_set engines;
  int table_fd;
  int ranks; /* of the last tenant; the others have one */
  struct layer_times layer_times[SIZES];
};

/* Measures `host->layer_times`. */
mcclResult_t experiment_calibrate(struct host *host);

mcclResult_t experiment_run(const struct host *host, int load, enum sharing sharing,
                            struct outcome *outcome);

#endif
