/* Errors: MCCL's codes, and an error message for each thread. */
#ifndef ENGINES_ERROR_H
#define ENGINES_ERROR_H

#include <mccl.h>

enum { ERROR_BYTES = 512 };

/* Each sets this thread's error message, and returns the code. */
__attribute__((format(printf, 2, 3))) mcclResult_t error_set(mcclResult_t code, const char *format,
                                                             ...);
mcclResult_t error_from_errno(const char *action);
/* Passes on the result of an MCCL call, which may be mcclSuccess. */
mcclResult_t error_from_mccl(mcclResult_t code);

const char *error_text(void);

#endif
