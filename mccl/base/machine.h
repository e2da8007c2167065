/* What tells machines, and the network stacks on one machine, apart. Any thread may call. */
#ifndef MCCL_BASE_MACHINE_H
#define MCCL_BASE_MACHINE_H

#include <stdint.h>

struct machine {
  char boot_id[64];           /* or the host's name, if the kernel does not give one */
  uint64_t network_namespace; /* of the calling thread; 0 if unknown */
};

struct machine machine_identify(void);

#endif
