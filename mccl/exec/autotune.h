/* Decides, by timing them all now and then, which way a call on one host passes its tiles.
 *
 * Between cores that share a cache, a plain copy takes half as long as the other ways. Between
 * cores that are far apart it takes twice as long, and a hypervisor may move the cores at any time.
 * The choice is the sender's alone, and changes no result. */
#ifndef MCCL_EXEC_AUTOTUNE_H
#define MCCL_EXEC_AUTOTUNE_H

#include "mccl/base/settings.h"
#include "mccl/exec/call.h"

/* Powers of two from 8 KiB on. The last takes all from 64 MiB. */
enum { TRIAL_SIZE_CLASSES = 14, TRIAL_WAYS = 3 };

/* For the calls of one collective and size class. */
struct autotune_entry {
  uint32_t calls;
  float least_ns_per_byte[TRIAL_WAYS]; /* in the latest trial */
};

struct autotune {
  enum copy_mode setting;
  bool oversubscribed;
  /* By collective, whether in place, whether peers map the input, and size. */
  struct autotune_entry trials[COLLECTIVE_COUNT][2][2][TRIAL_SIZE_CLASSES];
  float *timed; /* where the running call's time goes; NULL if it is not being timed */
  uint64_t spent_ns, noted_ns;
  size_t bytes;
};

/* `crowded` if ranks take turns on the cores. */
void autotune_init(struct autotune *trials, enum copy_mode setting, bool oversubscribed);

/* The way for this call, which is about to run. */
enum copy_mode autotune_begin(struct autotune *trials, const struct call *call,
                              uint64_t (*now_ns)(void));
/* While a call is being timed: whether the time since the last note counts. A wait for a late rank
 * should not. */
void autotune_note(struct autotune *trials, bool counts, uint64_t now_ns);
/* Once such a call has succeeded. */
void autotune_end(struct autotune *trials, uint64_t now_ns);

#endif
