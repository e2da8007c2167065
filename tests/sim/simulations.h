/* What the simulator can run. Each returns only if all went well. */
#ifndef TESTS_SIM_SIMULATIONS_H
#define TESTS_SIM_SIMULATIONS_H

#include "mccl/sim/faults.h"

enum traversal_fault {
  TRAVERSAL_BLOCKED,
  TRAVERSAL_ONE_WAY,
  TRAVERSAL_REBINDING,
  TRAVERSAL_CUT,
  TRAVERSAL_STALL,
  TRAVERSAL_PAUSE,
  TRAVERSAL_IDLENESS,
  TRAVERSAL_FAULTS
};

/* What seeds have covered, added up. */
struct tally {
  uint64_t calls, datagrams, retransmissions, rejected, queue_drops, buffer_drops;
  uint64_t side_groups, resets_in_flight, striped_seeds, shared_seeds;
  uint64_t seeds_struck[FAULT_KINDS];
  uint64_t traversal_faults[TRAVERSAL_FAULTS], changes_to_tcp, changes_to_udp, restarted_streams;
  uint64_t history; /* equal for equal runs */
};

/* A job on a faulty network. */
void fault_seed_run(uint64_t seed, bool traced, struct tally *tally);

/* Ranks behind firewalls and NATs, which change between UDP and TCP. */
void traversal_seed_run(uint64_t seed, bool traced, struct tally *tally);
const char *traversal_fault_name(enum traversal_fault fault);

/* Executors alone, in random turns over bounded queues. */
void executor_seed_run(uint64_t seed, bool traced, struct tally *tally);

/* The scenarios that must reach a rate. NULL past the last. */
const char *rates_name(size_t index);
void rates_run(size_t index, bool traced);

#endif
