/* The processors that this process may use. */
#ifndef MCCL_BASE_CPUS_H
#define MCCL_BASE_CPUS_H

#include <sched.h>

struct cpus {
  cpu_set_t allowed;
  int quota; /* whole cores that the cgroup grants; 0 if there is no limit */
};

struct cpus cpus_read(void);

static inline void cpu_relax(void) {
#if defined(__x86_64__) || defined(__i386__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

#endif
