/* The checks that all of mccl_mx.h shares. */
#ifndef MCCL_API_MX_H
#define MCCL_API_MX_H

#include <mccl_mx.h>

/* Raises mcclInvalidArgument unless `format` is known and can hold values of `type`. */
mcclResult_t mx_check(mcclMxFormat_t format, mcclDataType_t type);

#endif
