/* Decides, by timing them all now and then, which way a call on one host passes its tiles.
 *
 * Between cores that share a cache, a plain copy takes half as long as the other ways. Between
 * cores that are far apart it takes twice as long, and a hypervisor may move the cores at any time.
 * The choice is the sender's alone, and changes no result. */
#ifndef MCCL_SHM_TRIALS_H
#define MCCL_SHM_TRIALS_H

#include "mccl/call.h"
#include "mccl/settings.h"

/* Powers of two from 8 KiB on. The last takes all from 64 MiB. */
enum { TRIAL_SIZE_CLASSES = 14, TRIAL_WAYS = 3 };

/* For the calls of one collective and size class. */
struct shm_trial {
  uint32_t calls;
  float least_ns_per_byte[TRIAL_WAYS]; /* in the latest trial */
};

struct shm_trials {
  enum shm_way setting;
  bool crowded;
  /* By collective, whether in place, whether peers map the input, and size. */
  struct shm_trial trials[COLLECTIVE_COUNT][2][2][TRIAL_SIZE_CLASSES];
  float *timed; /* where the running call's time goes; NULL if it is not being timed */
  uint64_t spent_ns, noted_ns;
  size_t bytes;
};

/* `crowded` if ranks take turns on the cores. */
void shm_trials_init(struct shm_trials *trials, enum shm_way setting, bool crowded);

/* The way for this call, which is about to run. */
enum shm_way shm_trials_begin(struct shm_trials *trials, const struct call *call,
                              uint64_t (*now_ns)(void));
/* While a call is being timed: whether the time since the last note counts. A wait for a late rank
 * should not. */
void shm_trials_note(struct shm_trials *trials, bool counts, uint64_t now_ns);
/* Once such a call has succeeded. */
void shm_trials_end(struct shm_trials *trials, uint64_t now_ns);

#endif
