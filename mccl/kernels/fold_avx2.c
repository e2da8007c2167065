#define SIMD_BYTES 32
#define FOLD_PATH fold_avx2
#include "mccl/kernels/fold_template.h"
