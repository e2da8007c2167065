/* Jobs on a simulated wire. Each rank is the library's own network, cipher and executor, driven as
 * its progress loop drives them: pass after pass while something moves, then spinning, then asleep
 * until the deadline that the network names. Computing takes no virtual time. */
#ifndef TESTS_SIM_CLUSTER_H
#define TESTS_SIM_CLUSTER_H

#include "tests/sim/faults.h"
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
  struct topology topology;
  int job_count;
  struct job_plan jobs[MOST_JOBS];
  struct protocol_limits limits;
  enum aead_provider cipher;
  uint64_t reaction_ns; /* from an arrival or a deadline until the rank runs; not 0 */
  uint64_t spin_ns;     /* how long an idle rank stays awake */
  unsigned passes;      /* the most passes that a rank makes at one instant */
  bool orderly;         /* as in the monitor */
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
  struct wire_counters wire;
};

/* Runs until all work is done and acknowledged and no rank has a deadline left. It returns only if
 * every invariant held. The caller has started the cipher watch. */
struct outcome cluster_run(const struct cluster_plan *plan, struct faults *faults);

#endif
