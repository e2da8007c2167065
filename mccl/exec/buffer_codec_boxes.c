#include "mccl/exec/buffer_codec.h"

const void *buffer_codec_boxes(const struct codec_tile *tile) {
  const struct box_gather *boxes = tile->call->boxes;
  size_t offset = tile->start * tile->call->element_bytes;
  size_t bytes = tile->count * tile->call->element_bytes;
  bool own = tile->operands[0].place == PLACE_INPUT;
  const void *message = own ? tile->send_buffer : tile->sources[0].data;
  if (own && tile->send_buffer) box_read(&boxes->sent, offset, bytes, tile->send_buffer);

  const struct operand *sinks = tile->operands + tile->step->source_count;
  for (int i = 0; i < tile->step->sink_count; i++) {
    if (sinks[i].place != PLACE_OUTPUT || (own && boxes->in_place)) continue;
    struct box destination;
    box_place(&destination, &boxes->tensor, boxes->coordinates, boxes->dimension, sinks[i].index);
    if (message)
      box_write(&destination, offset, bytes, message);
    else
      box_copy(&destination, &boxes->sent, offset, bytes);
  }
  return message;
}
