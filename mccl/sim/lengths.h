/* What mccl-sim is linked with in place of the cipher. Nothing is encrypted, since no datagram
 * leaves the process. It is never linked into the library.
 *
 * In a job that carries lengths, payloads are not copied or added either. Headers, acknowledgements
 * and timing are as with payloads, and results are meaningless. */
#ifndef MCCL_SIM_LENGTHS_H
#define MCCL_SIM_LENGTHS_H

#include <stddef.h>

/* From now on, only lengths are carried, on a wire that has `omits_payloads` set. Returns memory
 * that all ranks use for their buffers, and which lasts as long as the process. */
char *lengths_begin(size_t bytes);

#endif
