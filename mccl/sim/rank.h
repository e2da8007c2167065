/* A simulated rank: a program that calls the public API on a fiber. The library's own loop drives
 * its calls, and this file decides when that loop runs: pass after pass while something moves, then
 * spinning, and then asleep until a packet arrives or a timer expires. */
#ifndef MCCL_SIM_RANK_H
#define MCCL_SIM_RANK_H

#include "mccl/sim/communicator.h"
#include "mccl/sim/wire.h"

/* What a processor spends on the network, in sending and again in receiving. It starts as zero. */
struct processor_costs {
  uint64_t call_ns; /* for each batch of datagrams */
  uint64_t mbit;    /* 0 if bytes cost nothing */
};

struct sim_rank;

/* How all ranks of a job run. */
struct rank_plan {
  /* When this returns, the rank goes on acknowledging and resending. */
  void (*program)(struct sim_rank *rank);
  /* Does other work after each pass, and returns whether that moved. It may be NULL. */
  bool (*on_pass)(struct sim_rank *rank);
  void *argument;
  uint64_t start_ns;
  uint64_t reaction_ns; /* from an arrival or a deadline until the rank runs; not 0 */
  uint64_t spin_ns;     /* how long an idle rank stays awake */
  unsigned passes;      /* the most passes that a rank makes at one instant */
  struct processor_costs costs;
};

/* What the ranks of a job share. */
struct rank_team {
  const struct rank_plan *plan;
  struct wire *wire;
  int count;
  struct sim_rank *ranks;
  /* A pass takes real time for each peer. So if this is not 0, a rank runs at most once in each
   * such interval, and reads all that has arrived between two passes. A program may change it. */
  uint64_t interval_ns;
  int finished;       /* ranks whose program has returned */
  uint64_t worked_ns; /* when a program last got on, or will after a pause */
  int meeting;        /* ranks that wait in sim_rank_meet */
  _Atomic uint32_t meetings, stopped;
};

struct sim_rank {
  struct scheduler scheduler; /* must be first */
  /* The job sets these. */
  struct rank_team *team;
  int rank, host;
  uint64_t clock_offset_ns;
  mcclComm_t comm;
  struct network *network; /* NULL if all ranks share memory */

  struct fiber *fiber;
  uint64_t wake_ns, ran_ns, moved_ns;
  unsigned passes, sleepless_wakes;
  bool is_busy, was_woken_while_busy;
  _Atomic uint32_t pauses_ended;
};

/* These are for the job. */

void sim_rank_start(struct sim_rank *rank);
/* Ends the fiber of a rank whose program has returned, once `stopped` is set. */
void sim_rank_stop(struct sim_rank *rank);
struct port_owner sim_rank_port_owner(struct sim_rank *rank);
/* Each rank has a clock of its own. */
uint64_t sim_rank_clock_ns(void *rank);

/* These are for the rank's program. Meanwhile it acknowledges and resends. */

/* Returns when all ranks have called. It sends nothing, and takes no time after the last call. */
void sim_rank_meet(struct sim_rank *rank);
void sim_rank_pause(struct sim_rank *rank, uint64_t duration_ns);

static inline uint64_t sim_rank_now_ns(const struct sim_rank *rank) {
  return rank->team->wire->events->now_ns;
}

#endif
