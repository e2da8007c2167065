/* MPI's C functions for collectives. Each tries MCCL, and else calls the MPI's own function.
 *
 * A collective has up to four forms with nearly the same parameters: blocking and non-blocking, and
 * each with int or large counts. So one table yields them all. */
#include "mccl/mpi/collectives.h"

#define WITHOUT_PARENTHESES(...) __VA_ARGS__

/* A small call gains from being one function. The slow paths are marked so as to stay out of it. */
#define BLOCKING(name, parameters, arguments, take)                                                \
  __attribute__((flatten)) int MPI_##name parameters {                                             \
    struct call call;                                                                              \
    call_begin(&call, __func__, comm);                                                             \
    for (bool runs = call_goes_on(&call); runs; runs = call_restart(&call)) (take);                \
    return call_end(&call) ? call.code : PMPI_##name arguments;                                    \
  }

/* The layer defines these only to count them. */
#define NON_BLOCKING(name, parameters, arguments)                                                  \
  int MPI_##name(WITHOUT_PARENTHESES parameters, MPI_Request *request) {                           \
    statistics_add(ROUTE_NON_BLOCKING, 1);                                                         \
    return PMPI_##name(WITHOUT_PARENTHESES arguments, request);                                    \
  }

#define BOTH(name, non_blocking_name, parameters, arguments, take)                                 \
  BLOCKING(name, parameters, arguments, take)                                                      \
  NON_BLOCKING(non_blocking_name, parameters, arguments)

#define SEND ((struct even_layout){sendbuf, sendcount, sendtype})
#define RECEIVE ((struct even_layout){recvbuf, recvcount, recvtype})
#define RESULT(count) ((struct even_layout){recvbuf, count, datatype})
#define BLOCKS(buffer, counts, displacements, type, types)                                         \
  ((struct uneven_layout){buffer, INTEGERS(counts), INTEGERS(displacements), type, types})

// clang-format off
// NOLINTBEGIN(bugprone-macro-parentheses): `Count` and `Offset` are types.
#define COLLECTIVES(suffix, Count, Offset)                                                         \
  BOTH(Bcast##suffix, Ibcast##suffix,                                                              \
       (void *buffer, Count count, MPI_Datatype datatype, int root, MPI_Comm comm),                \
       (buffer, count, datatype, root, comm),                                                      \
       take_broadcast(&call, (struct even_layout){buffer, count, datatype}, root))                 \
                                                                                                   \
  BOTH(Gather##suffix, Igather##suffix,                                                            \
       (const void *sendbuf, Count sendcount, MPI_Datatype sendtype,                               \
        void *recvbuf, Count recvcount, MPI_Datatype recvtype, int root, MPI_Comm comm),           \
       (sendbuf, sendcount, sendtype, recvbuf, recvcount, recvtype, root, comm),                   \
       take_gather(&call, SEND, RECEIVE, root))                                                    \
                                                                                                   \
  BOTH(Scatter##suffix, Iscatter##suffix,                                                          \
       (const void *sendbuf, Count sendcount, MPI_Datatype sendtype,                               \
        void *recvbuf, Count recvcount, MPI_Datatype recvtype, int root, MPI_Comm comm),           \
       (sendbuf, sendcount, sendtype, recvbuf, recvcount, recvtype, root, comm),                   \
       take_scatter(&call, SEND, RECEIVE, root))                                                   \
                                                                                                   \
  BOTH(Allgather##suffix, Iallgather##suffix,                                                      \
       (const void *sendbuf, Count sendcount, MPI_Datatype sendtype,                               \
        void *recvbuf, Count recvcount, MPI_Datatype recvtype, MPI_Comm comm),                     \
       (sendbuf, sendcount, sendtype, recvbuf, recvcount, recvtype, comm),                         \
       take_all_gather(&call, SEND, RECEIVE))                                                      \
                                                                                                   \
  BOTH(Alltoall##suffix, Ialltoall##suffix,                                                        \
       (const void *sendbuf, Count sendcount, MPI_Datatype sendtype,                               \
        void *recvbuf, Count recvcount, MPI_Datatype recvtype, MPI_Comm comm),                     \
       (sendbuf, sendcount, sendtype, recvbuf, recvcount, recvtype, comm),                         \
       take_all_to_all(&call, SEND, RECEIVE))                                                      \
                                                                                                   \
  BOTH(Gatherv##suffix, Igatherv##suffix,                                                          \
       (const void *sendbuf, Count sendcount, MPI_Datatype sendtype, void *recvbuf,                \
        const Count recvcounts[], const Offset displs[], MPI_Datatype recvtype, int root,          \
        MPI_Comm comm),                                                                            \
       (sendbuf, sendcount, sendtype, recvbuf, recvcounts, displs, recvtype, root, comm),          \
       take_gather_v(&call, SEND, BLOCKS(recvbuf, recvcounts, displs, recvtype, NULL), root))      \
                                                                                                   \
  BOTH(Scatterv##suffix, Iscatterv##suffix,                                                        \
       (const void *sendbuf, const Count sendcounts[], const Offset displs[],                      \
        MPI_Datatype sendtype, void *recvbuf, Count recvcount, MPI_Datatype recvtype, int root,    \
        MPI_Comm comm),                                                                            \
       (sendbuf, sendcounts, displs, sendtype, recvbuf, recvcount, recvtype, root, comm),          \
       take_scatter_v(&call, BLOCKS(sendbuf, sendcounts, displs, sendtype, NULL), RECEIVE, root))  \
                                                                                                   \
  BOTH(Allgatherv##suffix, Iallgatherv##suffix,                                                    \
       (const void *sendbuf, Count sendcount, MPI_Datatype sendtype, void *recvbuf,                \
        const Count recvcounts[], const Offset displs[], MPI_Datatype recvtype, MPI_Comm comm),    \
       (sendbuf, sendcount, sendtype, recvbuf, recvcounts, displs, recvtype, comm),                \
       take_all_gather_v(&call, SEND, BLOCKS(recvbuf, recvcounts, displs, recvtype, NULL)))        \
                                                                                                   \
  BOTH(Alltoallv##suffix, Ialltoallv##suffix,                                                      \
       (const void *sendbuf, const Count sendcounts[], const Offset sdispls[],                     \
        MPI_Datatype sendtype, void *recvbuf, const Count recvcounts[], const Offset rdispls[],    \
        MPI_Datatype recvtype, MPI_Comm comm),                                                     \
       (sendbuf, sendcounts, sdispls, sendtype, recvbuf, recvcounts, rdispls, recvtype, comm),     \
       take_all_to_all_v(&call, BLOCKS(sendbuf, sendcounts, sdispls, sendtype, NULL),              \
                         BLOCKS(recvbuf, recvcounts, rdispls, recvtype, NULL)))                    \
                                                                                                   \
  BOTH(Alltoallw##suffix, Ialltoallw##suffix,                                                      \
       (const void *sendbuf, const Count sendcounts[], const Offset sdispls[],                     \
        const MPI_Datatype sendtypes[], void *recvbuf, const Count recvcounts[],                   \
        const Offset rdispls[], const MPI_Datatype recvtypes[], MPI_Comm comm),                    \
       (sendbuf, sendcounts, sdispls, sendtypes, recvbuf, recvcounts, rdispls, recvtypes, comm),   \
       take_all_to_all_v(&call,                                                                    \
                         BLOCKS(sendbuf, sendcounts, sdispls, MPI_DATATYPE_NULL, sendtypes),       \
                         BLOCKS(recvbuf, recvcounts, rdispls, MPI_DATATYPE_NULL, recvtypes)))      \
                                                                                                   \
  BOTH(Reduce##suffix, Ireduce##suffix,                                                            \
       (const void *sendbuf, void *recvbuf, Count count, MPI_Datatype datatype, MPI_Op op,         \
        int root, MPI_Comm comm),                                                                  \
       (sendbuf, recvbuf, count, datatype, op, root, comm),                                        \
       take_reduce(&call, sendbuf, RESULT(count), op, root))                                       \
                                                                                                   \
  BOTH(Allreduce##suffix, Iallreduce##suffix,                                                      \
       (const void *sendbuf, void *recvbuf, Count count, MPI_Datatype datatype, MPI_Op op,         \
        MPI_Comm comm),                                                                            \
       (sendbuf, recvbuf, count, datatype, op, comm),                                              \
       take_all_reduce(&call, sendbuf, RESULT(count), op))                                         \
                                                                                                   \
  BOTH(Reduce_scatter_block##suffix, Ireduce_scatter_block##suffix,                                \
       (const void *sendbuf, void *recvbuf, Count recvcount, MPI_Datatype datatype, MPI_Op op,     \
        MPI_Comm comm),                                                                            \
       (sendbuf, recvbuf, recvcount, datatype, op, comm),                                          \
       take_reduce_scatter(&call, sendbuf, RESULT(recvcount), op))                                 \
                                                                                                   \
  BOTH(Reduce_scatter##suffix, Ireduce_scatter##suffix,                                            \
       (const void *sendbuf, void *recvbuf, const Count recvcounts[], MPI_Datatype datatype,       \
        MPI_Op op, MPI_Comm comm),                                                                 \
       (sendbuf, recvbuf, recvcounts, datatype, op, comm),                                         \
       take_reduce_scatter_v(&call, sendbuf, RESULT(0), INTEGERS(recvcounts), op))                 \
                                                                                                   \
  BOTH(Scan##suffix, Iscan##suffix,                                                                \
       (const void *sendbuf, void *recvbuf, Count count, MPI_Datatype datatype, MPI_Op op,         \
        MPI_Comm comm),                                                                            \
       (sendbuf, recvbuf, count, datatype, op, comm),                                              \
       call_pass_on(&call, ROUTE_SCAN))                                                            \
                                                                                                   \
  BOTH(Exscan##suffix, Iexscan##suffix,                                                            \
       (const void *sendbuf, void *recvbuf, Count count, MPI_Datatype datatype, MPI_Op op,         \
        MPI_Comm comm),                                                                            \
       (sendbuf, recvbuf, count, datatype, op, comm),                                              \
       call_pass_on(&call, ROUTE_SCAN))
// NOLINTEND(bugprone-macro-parentheses)
// clang-format on

BOTH(Barrier, Ibarrier, (MPI_Comm comm), (comm), take_barrier(&call))
COLLECTIVES(, int, int)
#if MPI_VERSION >= 4
COLLECTIVES(_c, MPI_Count, MPI_Aint)
#endif

int MPI_Comm_free(MPI_Comm *comm) { return communicator_free(comm, PMPI_Comm_free); }
int MPI_Comm_disconnect(MPI_Comm *comm) { return communicator_free(comm, PMPI_Comm_disconnect); }
