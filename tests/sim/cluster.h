/* Jobs of mccl/sim whose every result and packet is checked, with other traffic beside their calls.
 * They use the real cipher, and computing takes no virtual time. */
#ifndef TESTS_SIM_CLUSTER_H
#define TESTS_SIM_CLUSTER_H

#include "mccl/sim/faults.h"
#include "tests/sim/cubic.h"
#include "tests/sim/side_groups.h"
#include "tests/sim/worker.h"
#include "tests/support/networks.h"
#include "transport/os/clock.h"

enum { MOST_JOBS = 2 };

struct job_plan {
  struct program program;
  const int *hosts; /* by rank; NULL if rank r is on host r */
  uint64_t start_ns;
  uint64_t messages; /* of chatter, from each rank */
  bool reads_late;   /* chatter is left unread until the calls are done */
  struct side_plan side;
  uint64_t secret_seed, salt_seed;
  uint32_t stripe;
};

struct cluster_plan {
  struct fabric topology;
  int job_count;
  struct job_plan jobs[MOST_JOBS];
  struct cubic_plan rival;
  struct protocol_limits limits;
  enum aead_provider cipher;
  /* These three are as in struct rank_plan. */
  uint64_t reaction_ns, spin_ns;
  unsigned passes;
  bool orderly; /* as in the monitor */
  /* Once the faults have ended, this bounds the wait for each tile or message, and then for the
   * wire to go quiet. */
  uint64_t timeout_ns;
  bool traced;
};

struct outcome {
  /* From when the first rank begins each call until the last has finished it. */
  struct period {
    uint64_t start_ns, end_ns;
  } calls[MOST_JOBS][MOST_CALLS];
  uint64_t end_ns; /* of all work */
  uint64_t retransmissions, rejected, resets_in_flight;
  uint64_t rival_bytes; /* delivered until the rival or the work ended */
  struct wire_counters wire;
};

/* Runs until all work is done and acknowledged and no rank has a deadline left. It returns only if
 * every invariant held. The caller has started the cipher watch. */
struct outcome cluster_run(const struct cluster_plan *plan, struct faults *faults);

#endif
