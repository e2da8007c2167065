/* Decides, by timing both now and then, whether calls on one host lend their tiles or copy them.
 *
 * Between cores that share a cache, two copies through the ring take half as long as the kernel's
 * one. Between cores that are far apart they take up to twice as long, and a hypervisor may move
 * the cores at any time. The choice is the sender's alone, and changes no result. */
#ifndef MCCL_LOAN_TRIALS_H
#define MCCL_LOAN_TRIALS_H

#include "mccl/call.h"
#include "mccl/settings.h"

/* Powers of two from 8 KiB on. The last takes all from 64 MiB. */
enum { TRIAL_SIZE_CLASSES = 14 };

/* For the calls of one collective and size class. */
struct loan_trial {
  uint32_t calls;
  float copying_ns_per_byte, lending_ns_per_byte; /* the least in the latest trial */
};

struct loan_trials {
  enum single_copy_choice choice;
  struct loan_trial trials[COLLECTIVE_COUNT][2][TRIAL_SIZE_CLASSES]; /* apart, then in place */
  float *timed; /* where the running call's time goes; NULL if it is not being timed */
  uint64_t start_ns;
  size_t bytes;
};

/* `crowded` if ranks take turns on the cores. */
void loan_trials_init(struct loan_trials *trials, enum single_copy_choice choice, bool crowded);

/* Whether this call, which is about to run, should lend. */
bool loan_trials_begin(struct loan_trials *trials, const struct call *call,
                       uint64_t (*now_ns)(void));
/* Once a call that is being timed has succeeded. */
void loan_trials_end(struct loan_trials *trials, uint64_t now_ns);

#endif
