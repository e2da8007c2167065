/* What the simulator can run. Each returns only if all went well. */
#ifndef TESTS_SIM_SIMULATIONS_H
#define TESTS_SIM_SIMULATIONS_H

#include "tests/sim/faults.h"

/* What seeds have covered, added up. */
struct tally {
  uint64_t calls, datagrams, retransmissions, rejected, queue_drops, buffer_drops;
  uint64_t side_groups, resets_in_flight, striped_seeds;
  uint64_t seeds_struck[FAULT_KINDS];
  uint64_t history; /* equal for equal runs */
};

/* A job on a faulty network. */
void fault_seed_run(uint64_t seed, bool traced, struct tally *tally);

/* Executors alone, in random turns over bounded queues. */
void executor_seed_run(uint64_t seed, bool traced, struct tally *tally);

/* The scenarios that must reach a rate. NULL past the last. */
const char *rates_name(size_t index);
void rates_run(size_t index, bool traced);

#endif
