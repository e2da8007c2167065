/* The layer's record of an MPI communicator, which is kept as its attribute.
 *
 * The MPI forbids concurrent collectives on one communicator, so a record needs no lock. */
#ifndef MCCL_MPI_COMMUNICATOR_H
#define MCCL_MPI_COMMUNICATOR_H

#include <mccl.h>
#include <mpi.h>
#include <stdint.h>
#include <sys/queue.h>

#include "mccl/mpi/statistics.h"

struct communicator {
  enum route route;
  int rank, ranks;
  mcclComm_t mccl; /* It is NULL until the first call that MCCL takes. */
  uint64_t id;     /* of `mccl`; the same on all its ranks */
  uint64_t calls;  /* that MCCL has taken */
  int holders;     /* its attribute, and a call that is freeing the communicator */
  TAILQ_ENTRY(communicator) listed;
  int world_ranks[];
};

/* Until this is called, and after communicator_stop, every call goes to the MPI. With any other
 * `route` than ROUTE_MCCL they still do, and are counted under that reason. */
void communicator_start(enum route route);
/* Destroys all MCCL communicators of records. No other thread may be in a call. */
void communicator_stop(void);

/* Finds or makes the record, without communication. All ranks get the same route. Returns NULL if
 * there is no memory. */
struct communicator *communicator_of(MPI_Comm comm);

/* Calls `free_comm`, which is the MPI's function to free or disconnect. The program's callbacks for
 * deleted attributes may make collective calls on the communicator meanwhile. */
int communicator_free(MPI_Comm *comm, int (*free_comm)(MPI_Comm *));

/* Programs make and free thousands of communicators with the same members, so the records of the
 * latest are kept as spares. If one has the members of `communicator`, this gives it that one's id
 * and returns that one's MCCL communicator; otherwise it returns NULL. It also destroys the spares
 * that are too old. */
mcclComm_t communicator_take_spare(struct communicator *communicator);

#endif
