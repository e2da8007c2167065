/* Chooses the copy mode of a call on one host, by timing every mode now and then.
 *
 * Between cores that share a cache, a plain copy takes half as long as the other modes. Between
 * cores that are far apart it can be the slowest, and a hypervisor may move the cores at any time.
 * The sender chooses alone, and the choice changes no result. */
#ifndef MCCL_EXEC_AUTOTUNE_H
#define MCCL_EXEC_AUTOTUNE_H

#include "mccl/base/settings.h"
#include "mccl/exec/call.h"

/* Size classes are powers of two from 8 KiB. The last one holds every size from 64 MiB up. */
enum { AUTOTUNE_SIZE_CLASSES = 14, AUTOTUNE_CANDIDATES = 3 };

/* The measurements for one collective and size class. */
struct autotune_entry {
  uint32_t calls;
  float best_ns_per_byte[AUTOTUNE_CANDIDATES]; /* from the latest measurements */
};

struct autotune {
  enum copy_mode setting;
  bool oversubscribed;
  /* By collective; NULL until one is measured. Each is indexed by in place or not, input mapped by
   * peers or not, and size class. */
  struct autotune_entry (*entries[COLLECTIVE_COUNT])[2][AUTOTUNE_SIZE_CLASSES];
  float *timed; /* where the running call's time goes; NULL if it is not being timed */
  uint64_t spent_ns, noted_ns;
  size_t bytes;
};

/* `oversubscribed` says that there are more ranks than cores. */
void autotune_init(struct autotune *autotune, enum copy_mode setting, bool oversubscribed);
void autotune_free(struct autotune *autotune);

/* Returns the copy mode for a call that is about to run, and may start timing that call. */
enum copy_mode autotune_begin(struct autotune *autotune, const struct call *call,
                              uint64_t (*now_ns)(void));
/* While a call is being timed, says whether the time since the last note counts. Time spent waiting
 * for a late rank must not be blamed on the copy mode. */
void autotune_note(struct autotune *autotune, bool counts, uint64_t now_ns);
/* Records the time of a timed call that has succeeded. */
void autotune_end(struct autotune *autotune, uint64_t now_ns);

#endif
