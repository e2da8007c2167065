/* The checks that all of mccl_mx.h shares. */
#ifndef MCCL_MX_API_H
#define MCCL_MX_API_H

#include <mccl_mx.h>

/* Raises mcclInvalidArgument unless `format` is known and can hold values of `type`. */
mcclResult_t mx_check(mcclMxFormat_t format, mcclDataType_t type);

#endif
