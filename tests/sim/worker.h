/* One rank's collective calls, run by the real executor, with every element of every result
 * checked. Inputs are whole numbers that differ by rank and place, so a result is exact in any
 * order, and is right only if each byte was applied once. */
#ifndef TESTS_SIM_WORKER_H
#define TESTS_SIM_WORKER_H

#include "mccl/base/settings.h"
#include "mccl/exec/link_source.h"
#include "mccl/plan/signature.h"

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
  size_t round_cost_bytes;
};

struct worker;

/* Calls of every kind, of which none has more than `most_count` elements in a buffer. */
struct program program_draw(uint64_t *random, int ranks, size_t most_count);
void program_print(const struct program *program);

/* The program must outlive the worker. No link is asked for before the first step. */
struct worker *worker_create(const struct program *program, int rank, struct link_source links);
void worker_free(struct worker *worker);

/* What its links must hold, by channel. */
const struct link_capacity *worker_capacity(const struct worker *worker);

/* Returns whether anything moved. */
bool worker_step(struct worker *worker);
int worker_finished_calls(const struct worker *worker);
bool worker_is_done(const struct worker *worker);

/* Says what it is waiting for, if anything. */
void worker_print_wait(const struct worker *worker);

#endif
