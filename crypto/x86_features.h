/* What this processor offers to AES-GCM, as far as the operating system has turned it on. */
#ifndef CRYPTO_X86_FEATURES_H
#define CRYPTO_X86_FEATURES_H

enum x86_feature {
  X86_AES = 1 << 0, /* with PCLMULQDQ and SSE4.2 */
  X86_AVX = 1 << 1,
  X86_AVX2 = 1 << 2,   /* with BMI2 */
  X86_AVX512 = 1 << 3, /* F, DQ, BW and VL */
  X86_VAES = 1 << 4,   /* with VPCLMULQDQ */
};

/* Returns the sum of the features, which is 0 on other architectures. Any thread may call it. */
unsigned x86_features(void);

#endif
