#define SIMD_BYTES 64
#define REDUCE_PATH reduce_avx512
#include "mccl/kernels/reduce_template.h"
