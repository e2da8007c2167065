/* A workload in virtual time, with the real policy and the real learning of latencies.
 *
 * A layer takes 1 ms on one engine, give or take 10%. From 2% to 8% of it, by tenant, is serial,
 * and the rest is split in whole tiles. Each layer that starts on a new engine takes 50 us more. */
#ifndef PROGRAM_SIMULATION_H
#define PROGRAM_SIMULATION_H

#include "program/workload.h"

/* Both need at least as many engines as tenants, since the kernel's scheduler is not modelled. */
struct outcome simulate_static(const struct workload *workload, int load);
struct outcome simulate_runtime(const struct workload *workload, int load);

#endif
