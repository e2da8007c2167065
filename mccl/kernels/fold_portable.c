#define SIMD_BYTES 16
#define FOLD_PATH fold_portable
#include "mccl/kernels/fold_template.h"
