/* A job on a simulated wire: its ranks, each with a real network and a real communicator. The
 * caller fires the wire's events to run it. Several jobs may share a wire. */
#ifndef MCCL_SIM_JOB_H
#define MCCL_SIM_JOB_H

#include "mccl/sim/rank.h"
#include "transport/reliable/connection_state.h"

struct sim_job_plan {
  struct sim_comm_plan comm;
  struct rank_plan ranks;
  const int *hosts; /* by rank; NULL if rank r is on host r */
  /* How fast a rank sends to those that share its memory. */
  uint64_t memory_mbit, memory_latency_ns;
  struct protocol_limits limits;
  uint64_t secret_seed, salt_seed;
  uint32_t stripe;
  struct observer *observer; /* may be NULL */
};

struct sim_job {
  struct rank_team team; /* must be first */
  struct sim_job_plan plan;
  struct queues *queues;
};

/* Makes the ranks, which start when their events fire. What `plan` points to must outlive it. */
struct sim_job *sim_job_create(const struct sim_job_plan *plan, struct wire *wire);
/* All programs must have returned, and the wire must have no event left. */
void sim_job_free(struct sim_job *job);

/* Returns how many messages the rank's communicator has sent and received on its links. */
uint64_t sim_job_count_messages(const struct sim_rank *rank);

#endif
