/* One rank's collective calls, made through the public API, with every element of every result
 * checked. Inputs are whole numbers that differ by rank and place, so a result is exact in any
 * order, and is right only if each byte was applied once. */
#ifndef TESTS_SIM_WORKER_H
#define TESTS_SIM_WORKER_H

#include "mccl/sim/communicator.h"

enum { MOST_CALLS = 12 };

struct planned_call {
  enum collective collective;
  size_t count; /* as the public call takes it; in an uneven form, the largest block */
  int root;
  bool narrow; /* bfloat16, for at most 16 ranks, rather than uint32 */
  bool in_place;
  uint64_t seed;
};

/* The same on all ranks. */
struct program {
  int ranks;
  int call_count;
  struct planned_call calls[MOST_CALLS];
  uint32_t first_sequence;
  const int *leaders; /* by rank, the lowest rank of its host; NULL if each is a host */
  enum algorithm_choice algorithm;
  /* Where these are 0, the library's own tuning holds. */
  struct link_capacity capacity[CHANNEL_COUNT];
  struct link_costs costs;
};

/* Calls of every kind, of which none has more than `most_count` elements in a buffer. */
struct program program_draw(uint64_t *random, int ranks, size_t most_count);
void program_print(const struct program *program);

/* Also sets the algorithm in `settings`. The program and the settings must outlive the plan. */
struct sim_comm_plan program_plan_comm(const struct program *program, struct settings *settings);

/* Makes one of the program's calls, in their order, and returns if its result is right. */
void worker_call(const struct program *program, int index, mcclComm_t comm);

/* Says what the rank is waiting for, if it is in a call. */
void worker_print_wait(const struct program *program, mcclComm_t comm);

#endif
