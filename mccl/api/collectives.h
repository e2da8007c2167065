/* Turns a caller's arguments into a collective operation. All public collectives share this. */
#ifndef MCCL_API_COLLECTIVES_H
#define MCCL_API_COLLECTIVES_H

#include "mccl/comm/operation.h"

/* The arguments that say which call it is. */
struct collective_request {
  enum collective collective;
  mcclComm_t comm;
  mcclDataType_t type;
  mcclRedOp_t op; /* if it reduces */
  int root;       /* 0 if it has none */
  size_t count;   /* 0 in an uneven collective */
};

/* Checks the request, and fills in all of `operation` except its two layouts, which stay empty. */
mcclResult_t collective_prepare(struct operation *operation,
                                const struct collective_request *request);

/* The same, but also fills in the layouts, for a collective whose blocks are all of one size. */
mcclResult_t collective_prepare_even(struct operation *operation,
                                     const struct collective_request *request, const void *sendbuff,
                                     void *recvbuff);

/* Submits the operation if `checked` is mcclSuccess, and otherwise refuses it. */
mcclResult_t collective_submit(struct operation *operation, mcclResult_t checked,
                               mcclStream_t stream);

/* Gathers `bytes` from each rank on this thread, as a step of mcclCommSplit. */
mcclResult_t collective_exchange(mcclComm_t comm, const void *mine, void *all, size_t bytes);

#endif
