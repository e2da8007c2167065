#define SIMD_BYTES 16
#define MX_PATH mx_portable
#include "mccl/kernels/mx_template.h"
