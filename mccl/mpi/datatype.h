/* What the layer needs to know of an MPI datatype. Any thread may call, after datatype_start. */
#ifndef MCCL_MPI_DATATYPE_H
#define MCCL_MPI_DATATYPE_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>

enum scalar_kind {
  SCALAR_OTHER, /* MCCL cannot compute with it, or the type mixes several. */
  SCALAR_SIGNED,
  SCALAR_UNSIGNED,
  SCALAR_FLOAT,
  SCALAR_COMPLEX,
  SCALAR_BOOLEAN,
  SCALAR_BYTE,
};

/* The predefined type of which a datatype consists. */
struct scalar {
  enum scalar_kind kind;
  unsigned bytes;
};

struct datatype {
  size_t bytes;
  MPI_Aint extent;
  bool is_contiguous; /* An array of it has no gaps, and lies in the order in which it is sent. */
  struct scalar scalar;
};

void datatype_start(void);
void datatype_stop(void);

/* Returns false if `type` is invalid. */
bool datatype_describe(MPI_Datatype type, struct datatype *out);

#endif
