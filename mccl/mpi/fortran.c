/* The Fortran functions that would bypass the layer, because the MPI implements them with PMPI_*.
 *
 * With Open MPI those are all of them. With MPICH they are those of the module mpi_f08 that take no
 * buffer. Handles are integers, also in that module, where the error argument is optional. */
#include <mpi.h>
#include <stdlib.h>

static void give(MPI_Fint *error, int code) {
  if (error) *error = code;
}

#define ALIAS(name, function) extern __typeof__(function)(name) __attribute__((alias(#function)))

/* Compilers add one underscore to a name or none. `mpif.h` and the module mpi share these names. */
#ifdef OPEN_MPI
#define EXPORT(function)                                                                           \
  ALIAS(mpi_##function, fortran_##function);                                                       \
  ALIAS(mpi_##function##_, fortran_##function);                                                    \
  ALIAS(mpi_##function##_f08_, fortran_##function)
#else
#define EXPORT(function) ALIAS(mpi_##function##_f08_, fortran_##function)
#endif

static void fortran_init(MPI_Fint *error) { give(error, MPI_Init(NULL, NULL)); }
EXPORT(init);

static void fortran_init_thread(const MPI_Fint *required, MPI_Fint *provided, MPI_Fint *error) {
  give(error, MPI_Init_thread(NULL, NULL, *required, provided));
}
EXPORT(init_thread);

#define COMM PMPI_Comm_f2c(*comm)

static void fortran_barrier(const MPI_Fint *comm, MPI_Fint *error) {
  give(error, MPI_Barrier(COMM));
}
EXPORT(barrier);

static int free_handle(MPI_Fint *comm, int (*free_comm)(MPI_Comm *)) {
  MPI_Comm handle = COMM;
  int code = free_comm(&handle);
  if (code == MPI_SUCCESS) *comm = PMPI_Comm_c2f(handle);
  return code;
}

static void fortran_comm_free(MPI_Fint *comm, MPI_Fint *error) {
  give(error, free_handle(comm, MPI_Comm_free));
}
EXPORT(comm_free);

static void fortran_comm_disconnect(MPI_Fint *comm, MPI_Fint *error) {
  give(error, free_handle(comm, MPI_Comm_disconnect));
}
EXPORT(comm_disconnect);

#ifdef OPEN_MPI
// NOLINTNEXTLINE(misc-redundant-expression): MPI_Fint is a macro for int in most builds.
_Static_assert(sizeof(MPI_Fint) == sizeof(int), "arrays of counts are passed on as they are");

/* Fortran's MPI_IN_PLACE and MPI_BOTTOM are these variables. */
extern char mpi_fortran_in_place_[] __attribute__((weak));
extern char mpi_fortran_in_place[] __attribute__((weak));
extern char mpi_fortran_bottom_[] __attribute__((weak));
extern char mpi_fortran_bottom[] __attribute__((weak));

static void *address(char *buffer) {
  if (!buffer) return NULL;
  if (buffer == mpi_fortran_in_place_ || buffer == mpi_fortran_in_place) return MPI_IN_PLACE;
  return buffer == mpi_fortran_bottom_ || buffer == mpi_fortran_bottom ? MPI_BOTTOM : buffer;
}

typedef const MPI_Fint *integer;

#define TYPE(handle) PMPI_Type_f2c(*(handle))
#define OP PMPI_Op_f2c(*op)
#define SEND address(send), *send_count, TYPE(send_type)
#define RECEIVE address(receive), *receive_count, TYPE(receive_type)

static void fortran_bcast(char *buffer, integer count, integer type, integer root, integer comm,
                          MPI_Fint *error) {
  give(error, MPI_Bcast(address(buffer), *count, TYPE(type), *root, COMM));
}
EXPORT(bcast);

static void fortran_gather(char *send, integer send_count, integer send_type, char *receive,
                           integer receive_count, integer receive_type, integer root, integer comm,
                           MPI_Fint *error) {
  give(error, MPI_Gather(SEND, RECEIVE, *root, COMM));
}
EXPORT(gather);

static void fortran_scatter(char *send, integer send_count, integer send_type, char *receive,
                            integer receive_count, integer receive_type, integer root, integer comm,
                            MPI_Fint *error) {
  give(error, MPI_Scatter(SEND, RECEIVE, *root, COMM));
}
EXPORT(scatter);

static void fortran_allgather(char *send, integer send_count, integer send_type, char *receive,
                              integer receive_count, integer receive_type, integer comm,
                              MPI_Fint *error) {
  give(error, MPI_Allgather(SEND, RECEIVE, COMM));
}
EXPORT(allgather);

static void fortran_alltoall(char *send, integer send_count, integer send_type, char *receive,
                             integer receive_count, integer receive_type, integer comm,
                             MPI_Fint *error) {
  give(error, MPI_Alltoall(SEND, RECEIVE, COMM));
}
EXPORT(alltoall);

static void fortran_gatherv(char *send, integer send_count, integer send_type, char *receive,
                            integer counts, integer displacements, integer receive_type,
                            integer root, integer comm, MPI_Fint *error) {
  give(error,
       MPI_Gatherv(SEND, address(receive), counts, displacements, TYPE(receive_type), *root, COMM));
}
EXPORT(gatherv);

static void fortran_scatterv(char *send, integer counts, integer displacements, integer send_type,
                             char *receive, integer receive_count, integer receive_type,
                             integer root, integer comm, MPI_Fint *error) {
  give(error,
       MPI_Scatterv(address(send), counts, displacements, TYPE(send_type), RECEIVE, *root, COMM));
}
EXPORT(scatterv);

static void fortran_allgatherv(char *send, integer send_count, integer send_type, char *receive,
                               integer counts, integer displacements, integer receive_type,
                               integer comm, MPI_Fint *error) {
  give(error,
       MPI_Allgatherv(SEND, address(receive), counts, displacements, TYPE(receive_type), COMM));
}
EXPORT(allgatherv);

static void fortran_alltoallv(char *send, integer send_counts, integer send_displacements,
                              integer send_type, char *receive, integer counts,
                              integer displacements, integer receive_type, integer comm,
                              MPI_Fint *error) {
  give(error, MPI_Alltoallv(address(send), send_counts, send_displacements, TYPE(send_type),
                            address(receive), counts, displacements, TYPE(receive_type), COMM));
}
EXPORT(alltoallv);

static void fortran_alltoallw(char *send, integer send_counts, integer send_displacements,
                              integer send_types, char *receive, integer counts,
                              integer displacements, integer receive_types, integer comm,
                              MPI_Fint *error) {
  int is_inter = 0, peers = 1;
  PMPI_Comm_test_inter(COMM, &is_inter);
  (is_inter ? PMPI_Comm_remote_size : PMPI_Comm_size)(COMM, &peers);
  MPI_Datatype *types = calloc(2 * (size_t)peers, sizeof(MPI_Datatype));
  if (!types) {
    PMPI_Comm_call_errhandler(COMM, MPI_ERR_NO_MEM);
    give(error, MPI_ERR_NO_MEM);
    return;
  }
  for (int i = 0; i < peers; i++) {
    if (address(send) != MPI_IN_PLACE) types[i] = TYPE(&send_types[i]);
    types[peers + i] = TYPE(&receive_types[i]);
  }
  give(error, MPI_Alltoallw(address(send), send_counts, send_displacements, types, address(receive),
                            counts, displacements, types + peers, COMM));
  free(types);
}
EXPORT(alltoallw);

static void fortran_reduce(char *send, char *receive, integer count, integer type, integer op,
                           integer root, integer comm, MPI_Fint *error) {
  give(error, MPI_Reduce(address(send), address(receive), *count, TYPE(type), OP, *root, COMM));
}
EXPORT(reduce);

static void fortran_allreduce(char *send, char *receive, integer count, integer type, integer op,
                              integer comm, MPI_Fint *error) {
  give(error, MPI_Allreduce(address(send), address(receive), *count, TYPE(type), OP, COMM));
}
EXPORT(allreduce);

static void fortran_reduce_scatter_block(char *send, char *receive, integer count, integer type,
                                         integer op, integer comm, MPI_Fint *error) {
  give(error,
       MPI_Reduce_scatter_block(address(send), address(receive), *count, TYPE(type), OP, COMM));
}
EXPORT(reduce_scatter_block);

static void fortran_reduce_scatter(char *send, char *receive, integer counts, integer type,
                                   integer op, integer comm, MPI_Fint *error) {
  give(error, MPI_Reduce_scatter(address(send), address(receive), counts, TYPE(type), OP, COMM));
}
EXPORT(reduce_scatter);
#endif
