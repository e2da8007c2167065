/* Shares this host's processors out among ranks, for `mccl run --bind`. */
#ifndef MCCL_CLI_BINDING_H
#define MCCL_CLI_BINDING_H

#include <sched.h>
#include <stdbool.h>

/* A CPU is one hardware thread. A core is named by the lowest of its CPUs. */
struct cpu_place {
  int package, core, cpu;
};

struct cpu_list {
  int count;
  struct cpu_place places[CPU_SETSIZE];
};

/* Lists the CPUs that this process may use. One whose place is unknown counts as a core. */
void binding_read(struct cpu_list *list);

/* Gives each rank neighbouring whole cores. If those are too few, it gives each hardware threads,
 * and if those are too few as well, it returns false. It sorts the list. */
bool binding_share(struct cpu_list *list, int rank, int ranks, cpu_set_t *share);

/* Moves this process to a rank's share, if there is one, for the rank to inherit. */
void binding_apply(struct cpu_list *list, int rank, int ranks);

#endif
