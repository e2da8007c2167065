/* Copies between a buffer of any MPI datatype and its bytes in the order in which they are sent.
 * Any thread may call, after packing_start. */
#ifndef MCCL_MPI_PACKING_H
#define MCCL_MPI_PACKING_H

#include <mpi.h>
#include <stddef.h>
#include <stdint.h>

struct typed_block {
  char *address;
  size_t count;
  MPI_Datatype type;
  size_t type_bytes;
  MPI_Aint type_extent;
};

/* With MPI_BOTTOM the address is null, and C allows no arithmetic on a null pointer. */
static inline char *address_plus(const void *address, MPI_Aint bytes) {
  return (char *)((uintptr_t)address + (uintptr_t)bytes); // NOLINT(performance-no-int-to-ptr)
}

enum packing_direction { PACK, UNPACK };

void packing_start(void);
void packing_stop(void);

/* Returns the MPI's error code, without calling a handler. */
int packing_copy(enum packing_direction direction, struct typed_block block, char *packed);

#endif
