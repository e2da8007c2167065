/* A buffer codec converts between a call's buffers and its messages, for calls whose messages are
 * not simply the buffers' bytes. */
#ifndef MCCL_EXEC_BUFFER_CODEC_H
#define MCCL_EXEC_BUFFER_CODEC_H

#include "mccl/exec/call.h"
#include "mccl/kernels/box.h"

/* A tile of a step whose sources have arrived and whose sinks have room. It is not empty. */
struct codec_tile {
  const struct call *call;
  const struct reduce_source *sources; /* messages, but for `own_source` */
  int source_count;
  int own_source;     /* the one that is an address in the input's layout, or -1 */
  bool reduces;       /* false if it only copies */
  bool writes_output; /* to `output_block`, which is at `local` if its layout has an address */
  int output_block;
  size_t start, count; /* elements, within the step's block */
  void *local;         /* the local sink's address in its layout, or NULL */
  void *send_buffer;   /* for the message to the peers, or a slot; else NULL */
};

/* An all-gather of boxes has these in place of an input and an output buffer. */
struct box_gather {
  struct box sent;
  struct tensor tensor; /* rank r's box goes to `coordinates`, plus r boxes along `dimension` */
  int64_t coordinates[MCCL_TILE_MAX_DIMENSIONS];
  int dimension;
  bool in_place; /* `sent` is the box of rank `own_block` */
  int own_block;
};

/* Each of these writes the local sink, and returns the message for the peers. */

/* Messages are in the MX format that the signature names. Only a staged plan, whose slots hold
 * messages, may forward one. */
const void *buffer_codec_mx(const struct codec_tile *tile);

/* The buffers are the call's `boxes`, and its layouts have no address. No step may read the output.
 */
const void *buffer_codec_boxes(const struct codec_tile *tile);

#endif
