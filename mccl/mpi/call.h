/* One collective call on its way through the layer.
 *
 * The first step that fails, or that leaves the call to the MPI, is recorded here, and later steps
 * do nothing. So a collective is written as a plain list of steps. */
#ifndef MCCL_MPI_CALL_H
#define MCCL_MPI_CALL_H

#include <mccl.h>
#include <mpi.h>
#include <stdbool.h>

#include "mccl/mpi/communicator.h"

/* Two buffers each need their tables and their packed bytes. */
enum { CALL_MOST_ALLOCATIONS = 4 };

struct call {
  const char *function;
  MPI_Comm comm;
  struct communicator *communicator;
  int rank, ranks;
  enum route route;
  int code;       /* the MPI error code to return */
  bool packs_all; /* Contiguous buffers are copied too. */
  int allocation_count;
  void *allocations[CALL_MOST_ALLOCATIONS];
};

void call_begin(struct call *call, const char *function, MPI_Comm comm);
/* Frees what the call allocated, and counts it. Returns false if the MPI has to run it. */
bool call_end(struct call *call);

static inline bool call_goes_on(const struct call *call) {
  return call->route == ROUTE_MCCL && call->code == MPI_SUCCESS;
}

/* Buffers that overlap are an error by the standard, but MPIs tolerate them, and programs rely on
 * that. MCCL refuses them before it sends anything, so such a call runs once more, on copies. */
enum { CALL_CODE_RESTART = -1 };
/* Like call_check, for the result of the collective itself. */
void call_check_collective(struct call *call, mcclResult_t result);
/* Returns whether the call's steps have to run again. */
bool call_restart(struct call *call);

/* All ranks of a valid call must come to the same `route`. */
void call_pass_on(struct call *call, enum route route);
/* Leaves an invalid call to the MPI, which reports it as the program expects. Returns whether the
 * call goes on. */
bool call_require(struct call *call, bool is_valid);
bool call_require_root(struct call *call, int root);

/* Calls the communicator's error handler, with a code that has this message. */
void call_fail(struct call *call, const char *format, ...)
    __attribute__((format(printf, 2, 3), cold));
/* Fails the call with MCCL's message, unless `result` is mcclSuccess. */
void call_check(struct call *call, mcclResult_t result);

/* The memory lasts until call_end. Without memory, this fails the call and returns NULL. */
void *call_allocate(struct call *call, size_t bytes);

#endif
