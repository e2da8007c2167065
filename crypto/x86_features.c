#include "crypto/x86_features.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <stdbool.h>

#define HAS(name) __builtin_cpu_supports(name)

/* Clang 14 has no name for VAES. */
static bool has_vaes(void) {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && (ecx & bit_VAES);
}

unsigned x86_features(void) {
  __builtin_cpu_init();
  if (!HAS("aes") || !HAS("pclmul") || !HAS("sse4.2")) return 0;
  if (!HAS("avx")) return X86_AES;
  if (!HAS("avx2") || !HAS("bmi2")) return X86_AES | X86_AVX;
  unsigned features = X86_AES | X86_AVX | X86_AVX2;
  if (HAS("avx512f") && HAS("avx512dq") && HAS("avx512bw") && HAS("avx512vl"))
    features |= X86_AVX512;
  if (HAS("vpclmulqdq") && has_vaes()) features |= X86_VAES;
  return features;
}

#else

unsigned x86_features(void) { return 0; }

#endif
