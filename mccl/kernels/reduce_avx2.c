#define SIMD_BYTES 32
#define REDUCE_PATH reduce_avx2
#include "mccl/kernels/reduce_template.h"
