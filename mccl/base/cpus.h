/* The processors that this process may use. Any thread may call. */
#ifndef MCCL_BASE_CPUS_H
#define MCCL_BASE_CPUS_H

#include <sched.h>
#include <stdbool.h>
#include <stdint.h>

enum { MAX_THREADS = 16 }; /* that share one large call */

struct cpus {
  cpu_set_t allowed;
  int quota;            /* whole cores that the cgroup grants; 0 if there is no limit */
  uint64_t quota_group; /* the same for the processes of a machine that share that quota */
};

struct cpus cpus_read(void);

/* The ranks of one machine, as one of them sees them. It starts as zero. */
struct cpu_demand {
  cpu_set_t allowed; /* to any of them */
  int ranks, ranks_in_quota;
  int ranks_on_own_cores; /* those that may use any core that the own rank may */
};

/* Counts one rank of the machine. The own rank is counted this way too. */
void cpu_demand_add(struct cpu_demand *demand, const struct cpus *own, const struct cpus *rank);
/* Whether the ranks outnumber the cores, or those in the own cgroup outnumber its quota. */
bool cpu_demand_is_excessive(const struct cpu_demand *demand, const struct cpus *own);
/* How many cores the own rank can keep busy without taking any from the others. At least 1. */
int cpu_demand_share(const struct cpu_demand *demand, const struct cpus *own);

/* Adds the processors of a list such as "0-15,32-47" to the set. */
void cpus_add_list(cpu_set_t *set, const char *list);
/* Adds those of the NUMA node of a network interface or RDMA device, if the kernel knows them. */
void cpus_add_near_device(cpu_set_t *set, const char *device);

static inline void cpu_relax(void) {
#if defined(__x86_64__) || defined(__i386__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

#endif
