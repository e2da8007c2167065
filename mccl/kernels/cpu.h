/* What the kernels need to know about the processor. */
#ifndef MCCL_KERNELS_CPU_H
#define MCCL_KERNELS_CPU_H

#include <stdint.h>
#if !defined(__x86_64__) && !defined(__aarch64__)
#include <fenv.h>
#endif

enum { CACHE_LINE_BYTES = 64 };

/* Each level includes those before it. */
enum cpu_level { CPU_PORTABLE, CPU_AVX2, CPU_AVX512 };

enum cpu_level cpu_level(void);
const char *cpu_level_name(enum cpu_level level);

#if defined(__x86_64__)
enum { CPU_IEEE_MODE = 0x1f80, CPU_STICKY_FLAGS = 0x3f };

static inline uint64_t cpu_read_mode(void) {
  uint32_t mode = 0;
  __asm__ volatile("stmxcsr %0" : "=m"(mode));
  return mode;
}

static inline void cpu_write_mode(uint64_t mode) {
  uint32_t word = (uint32_t)mode;
  __asm__ volatile("ldmxcsr %0" : : "m"(word) : "memory");
}
#elif defined(__aarch64__)
enum { CPU_IEEE_MODE = 0, CPU_STICKY_FLAGS = 0 };

static inline uint64_t cpu_read_mode(void) {
  uint64_t mode = 0;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}

static inline void cpu_write_mode(uint64_t mode) {
  __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}
#else
enum { CPU_IEEE_MODE = FE_TONEAREST, CPU_STICKY_FLAGS = 0 };

static inline uint64_t cpu_read_mode(void) { return (uint64_t)fegetround(); }
static inline void cpu_write_mode(uint64_t mode) { fesetround((int)mode); }
#endif

static inline int cpu_mode_is_unusual(uint64_t mode) {
  return (int)__builtin_expect((mode & ~(uint64_t)CPU_STICKY_FLAGS) != CPU_IEEE_MODE, 0);
}

/* A host program may flush subnormals or change the rounding on some of its threads, and ranks
 * would then disagree. Until the mode is left, arithmetic follows IEEE 754's defaults. */
static inline uint64_t cpu_enter_ieee_mode(void) {
  uint64_t saved = cpu_read_mode();
  if (cpu_mode_is_unusual(saved)) cpu_write_mode(CPU_IEEE_MODE);
  return saved;
}

static inline void cpu_leave_ieee_mode(uint64_t saved) {
  if (cpu_mode_is_unusual(saved)) cpu_write_mode(saved);
}

#endif
