#define SIMD_BYTES 16
#define REDUCE_PATH reduce_portable
#include "mccl/kernels/reduce_template.h"
