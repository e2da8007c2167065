#include "mccl/kernels/cpu.h"

#include <stdatomic.h>

#ifdef __x86_64__
#include <cpuid.h>

static enum cpu_level detect(void) {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2")) return CPU_PORTABLE;
  if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || !(ecx & bit_F16C)) return CPU_PORTABLE;
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
    return CPU_AVX512;
  return CPU_AVX2;
}
#else
static enum cpu_level detect(void) { return CPU_PORTABLE; }
#endif

enum cpu_level cpu_level(void) {
  static atomic_int known = -1;
  int level = atomic_load_explicit(&known, memory_order_relaxed);
  if (level < 0) {
    level = (int)detect();
    atomic_store_explicit(&known, level, memory_order_relaxed);
  }
  return (enum cpu_level)level;
}

const char *cpu_level_name(enum cpu_level level) {
  static const char *const names[] = {"portable", "avx2", "avx512"};
  return names[level];
}
