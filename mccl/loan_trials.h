/* Decides, by timing both now and then, whether calls on one host lend their tiles or copy them.
 *
 * Between cores that share a cache, two copies through the ring beat the kernel's one. Between
 * cores that are far apart they take half as long again, and a hypervisor may move the cores at any
 * time. The choice is the sender's alone, and changes no result. */
#ifndef MCCL_LOAN_TRIALS_H
#define MCCL_LOAN_TRIALS_H

#include "mccl/call.h"

/* From 8 KiB to 4 MiB. Larger calls run from main memory, where one copy always wins. */
enum { TRIAL_SIZE_CLASSES = 9 };

/* For the calls of one collective whose sizes are within a factor of two. */
struct loan_trial {
  uint32_t calls;
  float least_ns_per_byte[2]; /* in the latest trial: lending, then copying */
};

/* It starts as zero. */
struct loan_trials {
  struct loan_trial trials[COLLECTIVE_COUNT][2][TRIAL_SIZE_CLASSES]; /* apart, then in place */
  float *timed; /* where the running call's time goes; NULL if it is not being timed */
  uint64_t start_ns;
  size_t bytes;
};

/* Whether this call, which is about to run, should lend. */
bool loan_trials_begin(struct loan_trials *trials, const struct call *call,
                       uint64_t (*now_ns)(void));
/* Once a call that is being timed has succeeded. */
void loan_trials_end(struct loan_trials *trials, uint64_t now_ns);

#endif
