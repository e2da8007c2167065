/* The operations that can be benchmarked: how each is called, and where its data goes. */
#ifndef MCCL_CLI_BENCH_OPERATIONS_H
#define MCCL_CLI_BENCH_OPERATIONS_H

#include "mccl/cli/bench/pattern.h"

/* One rank's arguments. Sizes are in elements. */
struct bench_call {
  const struct bench_operation *operation;
  mcclComm_t comm;
  int rank, ranks, root;
  mcclDataType_t type;
  mcclRedOp_t op;
  mcclMxFormat_t wire;
  size_t count; /* the even form's count: one block's, if there are blocks */
  bool in_place;
  void *send, *receive;
  size_t counts[MCCL_MAX_RANKS]; /* of each rank's block */
};

/* Whether a buffer is whole, or has a block for each rank. */
enum layout {
  LAYOUT_WHOLE,
  LAYOUT_GATHER,   /* one block in, all blocks out */
  LAYOUT_SCATTER,  /* all blocks in, one block out */
  LAYOUT_EXCHANGE, /* all blocks in and out */
};

enum trait {
  REDUCES = 1 << 0,
  FROM_ROOT = 1 << 1,
  TO_ROOT = 1 << 2,
  FROM_PREVIOUS = 1 << 3, /* the data comes from the rank before */
  IN_PAIRS = 1 << 4,      /* only odd ranks receive */
  UNEVEN = 1 << 5,
  NO_IN_PLACE = 1 << 6,
  EMPTY = 1 << 7,
};

struct bench_operation {
  const char *name, *alias;
  mcclResult_t (*run)(const struct bench_call *call);
  enum layout layout;
  unsigned traits;
};

/* Each ends with a NULL name. */
extern const struct bench_operation plain_operations[];
extern const struct bench_operation wire_operations[]; /* the operations that have an MX form */

/* Bus bandwidth over algorithm bandwidth. */
double operation_bus_factor(const struct bench_operation *operation, int ranks);

/* The largest error of a result, as a multiple of the MX format's error bound. See mccl_mx.h. */
int operation_error_bounds(const struct bench_operation *operation);

/* Sets the counts so that the larger buffer has at most `elements`. Returns that buffer's size. */
size_t call_set_size(struct bench_call *call, size_t elements);

/* Sets the pointers. In place, both lie in `output`. */
void call_set_buffers(struct bench_call *call, bool in_place, char *input, char *output,
                      size_t element_bytes);

struct pattern_slice call_input(const struct bench_call *call);

/* What the output must hold, as consecutive slices. Returns how many. */
int call_output(const struct bench_call *call, struct pattern_slice slices[MCCL_MAX_RANKS]);

#endif
