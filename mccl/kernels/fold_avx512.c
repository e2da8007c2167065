#define SIMD_BYTES 64
#define FOLD_PATH fold_avx512
#include "mccl/kernels/fold_template.h"
