#include "mccl/exec/buffer_codec.h"

const void *buffer_codec_boxes(const struct codec_tile *tile) {
  const struct box_gather *boxes = tile->call->boxes;
  size_t offset = tile->start * tile->call->element_bytes;
  size_t bytes = tile->count * tile->call->element_bytes;
  bool own = tile->own_source == 0;
  const void *message = own ? tile->send_buffer : tile->sources[0].data;
  if (own && tile->send_buffer) box_read(&boxes->sent, offset, bytes, tile->send_buffer);

  if (!tile->writes_output) return message;
  if (boxes->in_place && tile->output_block == boxes->own_block) return message;
  struct box destination;
  box_place(&destination, &boxes->tensor, boxes->coordinates, boxes->dimension, tile->output_block);
  if (message)
    box_write(&destination, offset, bytes, message);
  else
    box_copy(&destination, &boxes->sent, offset, bytes);
  return message;
}
