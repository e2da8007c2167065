/* Errors: MCCL's codes, and a sentence for each thread. */
#ifndef ENGINES_FAULT_H
#define ENGINES_FAULT_H

#include <mccl.h>

enum { FAULT_BYTES = 512 };

/* Each sets this thread's sentence, and returns the code. */
__attribute__((format(printf, 2, 3))) mcclResult_t fault(mcclResult_t code, const char *format,
                                                         ...);
mcclResult_t fault_from_errno(const char *action);
/* Passes on the result of an MCCL call, which may be mcclSuccess. */
mcclResult_t fault_from_mccl(mcclResult_t code);

const char *fault_text(void);

#endif
