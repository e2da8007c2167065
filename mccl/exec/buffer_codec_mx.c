#include "mccl/exec/buffer_codec.h"
#include "mccl/kernels/mx.h"

/* A tile is converted on the stack, in segments that fit in the first-level cache. */
enum {
  SEGMENT_ELEMENTS = 2048,
  SEGMENT_BYTES = SEGMENT_ELEMENTS / MX_GROUP_ELEMENTS * MX_GROUP_MAX_BYTES
};

struct mx_segment {
  mcclMxFormat_t format;
  mcclDataType_t type;
  size_t count;
  size_t plain_offset, encoded_offset; /* bytes into the tile */
};

/* This rank's own input is encoded too, into `spare`, so that it is rounded as other ranks see
 * it. */
static const void *encoded_source(const struct codec_tile *tile, const struct mx_segment *segment,
                                  int source, void *spare) {
  const char *data = tile->sources[source].data;
  if (source != tile->own_source) return data + segment->encoded_offset;
  mx_encode(segment->format, segment->type, spare, data + segment->plain_offset, segment->count);
  return spare;
}

static void add_sources(const struct codec_tile *tile, const struct mx_segment *segment,
                        float *sum) {
  float term[SEGMENT_ELEMENTS];
  char spare[SEGMENT_BYTES];
  const struct reduce_source pair[] = {{sum, true}, {term, true}};
  int ranks = tile->source_count;
  reduce_fn reduce = reduce_find(mcclFloat32, tile->call->signature.op)->reduce;
  for (int source = 0; source < ranks; source++) {
    mx_decode(segment->format, mcclFloat32, source ? term : sum,
              encoded_source(tile, segment, source, spare), segment->count);
    if (source > 0)
      reduce(&(struct reduce_job){.result = sum,
                                  .sources = pair,
                                  .source_count = 2,
                                  .count = segment->count,
                                  .partial = source + 1 < ranks,
                                  .ranks = ranks});
  }
}

static void convert_segment(const struct codec_tile *tile, const struct mx_segment *segment) {
  const struct call *call = tile->call;
  char spare[SEGMENT_BYTES];
  char *send_buffer =
      tile->send_buffer ? (char *)tile->send_buffer + segment->encoded_offset : spare;
  char *local = tile->local ? (char *)tile->local + segment->plain_offset : NULL;
  const void *encoded = send_buffer;
  if (!call->kernel || !tile->reduces) {
    encoded = encoded_source(tile, segment, 0, send_buffer);
  } else {
    float sum[SEGMENT_ELEMENTS];
    add_sources(tile, segment, sum);
    if (call->signature.collective == COLLECTIVE_REDUCE_SCATTER) {
      /* The sum travels no further, so it is only rounded to the call's type. */
      reduce_find(segment->type, mcclSum)
          ->reduce(&(struct reduce_job){.result = local,
                                        .sources = &(struct reduce_source){sum, true},
                                        .source_count = 1,
                                        .count = segment->count});
      return;
    }
    mx_encode(segment->format, mcclFloat32, send_buffer, sum, segment->count);
  }
  if (local) mx_decode(segment->format, segment->type, local, encoded, segment->count);
}

const void *buffer_codec_mx(const struct codec_tile *tile) {
  const struct call *call = tile->call;
  struct mx_segment segment = {.format = call->signature.wire, .type = call->signature.type};
  for (size_t at = 0; at < tile->count; at += SEGMENT_ELEMENTS) {
    segment.count = tile->count - at < SEGMENT_ELEMENTS ? tile->count - at : SEGMENT_ELEMENTS;
    segment.plain_offset = at * call->element_bytes;
    segment.encoded_offset = mx_encoded_bytes(segment.format, at);
    convert_segment(tile, &segment);
  }
  return tile->send_buffer;
}
