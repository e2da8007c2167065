#define SIMD_BYTES 32
#define MX_PATH mx_avx2
#include "mccl/kernels/mx_template.h"
