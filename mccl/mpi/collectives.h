/* MPI's blocking collectives, on MCCL. Each runs between call_begin and call_end, and reads only
 * the arguments that the MPI standard makes significant on this rank. */
#ifndef MCCL_MPI_COLLECTIVES_H
#define MCCL_MPI_COLLECTIVES_H

#include "mccl/mpi/buffer.h"

/* even.c */
void take_barrier(struct call *call);
void take_broadcast(struct call *call, struct even_layout layout, int root);
void take_gather(struct call *call, struct even_layout send, struct even_layout receive, int root);
void take_scatter(struct call *call, struct even_layout send, struct even_layout receive, int root);
void take_all_gather(struct call *call, struct even_layout send, struct even_layout receive);
void take_all_to_all(struct call *call, struct even_layout send, struct even_layout receive);

/* uneven.c */
void take_gather_v(struct call *call, struct even_layout send, struct uneven_layout receive,
                   int root);
void take_scatter_v(struct call *call, struct uneven_layout send, struct even_layout receive,
                    int root);
void take_all_gather_v(struct call *call, struct even_layout send, struct uneven_layout receive);
void take_all_to_all_v(struct call *call, struct uneven_layout send, struct uneven_layout receive);

/* reductions.c. The input has the output's type. */
void take_reduce(struct call *call, const void *send, struct even_layout receive, MPI_Op op,
                 int root);
void take_all_reduce(struct call *call, const void *send, struct even_layout receive, MPI_Op op);
void take_reduce_scatter(struct call *call, const void *send, struct even_layout receive,
                         MPI_Op op);
/* Ignores the count in `receive`. */
void take_reduce_scatter_v(struct call *call, const void *send, struct even_layout receive,
                           struct integers counts, MPI_Op op);

#endif
