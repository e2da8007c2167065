#include "mccl/exec/buffer_codec.h"
#include "mccl/kernels/mx.h"

/* Values that pass through the stack do so in pieces that stay in the first-level cache. */
enum {
  PIECE_ELEMENTS = 2048,
  PIECE_BYTES = PIECE_ELEMENTS / MX_GROUP_ELEMENTS * MX_GROUP_MAX_BYTES
};

struct piece {
  mcclMxFormat_t format;
  mcclDataType_t type;
  size_t count;
  size_t plain_offset, encoded_offset; /* bytes into the tile */
};

/* This rank's own input is encoded into `spare`, to count as it does on other ranks. */
static const void *encoded_source(const struct codec_tile *tile, const struct piece *piece,
                                  int source, void *spare) {
  const char *data = tile->sources[source].data;
  if (tile->operands[source].place == PLACE_PEER) return data + piece->encoded_offset;
  mx_encode(piece->format, piece->type, spare, data + piece->plain_offset, piece->count);
  return spare;
}

static void add_sources(const struct codec_tile *tile, const struct piece *piece, float *sum) {
  float term[PIECE_ELEMENTS];
  char spare[PIECE_BYTES];
  const struct reduce_source pair[] = {{sum, true}, {term, true}};
  int ranks = tile->step->source_count;
  reduce_fn reduce = reduce_find(mcclFloat32, tile->call->signature.op)->reduce;
  for (int source = 0; source < ranks; source++) {
    mx_decode(piece->format, mcclFloat32, source ? term : sum,
              encoded_source(tile, piece, source, spare), piece->count);
    if (source > 0)
      reduce(&(struct reduce_job){.result = sum,
                                  .sources = pair,
                                  .source_count = 2,
                                  .count = piece->count,
                                  .partial = source + 1 < ranks,
                                  .ranks = ranks});
  }
}

static void convert_piece(const struct codec_tile *tile, const struct piece *piece) {
  const struct call *call = tile->call;
  char spare[PIECE_BYTES];
  char *room = tile->room ? (char *)tile->room + piece->encoded_offset : spare;
  char *local = tile->local ? (char *)tile->local + piece->plain_offset : NULL;
  const void *encoded = room;
  if (!call->kernel || !tile->step->reduces) {
    encoded = encoded_source(tile, piece, 0, room);
  } else {
    float sum[PIECE_ELEMENTS];
    add_sources(tile, piece, sum);
    if (call->signature.collective == COLLECTIVE_REDUCE_SCATTER) {
      /* The sum travels no further, so it is only rounded to the call's type. */
      reduce_find(piece->type, mcclSum)
          ->reduce(&(struct reduce_job){.result = local,
                                        .sources = &(struct reduce_source){sum, true},
                                        .source_count = 1,
                                        .count = piece->count});
      return;
    }
    mx_encode(piece->format, mcclFloat32, room, sum, piece->count);
  }
  if (local) mx_decode(piece->format, piece->type, local, encoded, piece->count);
}

const void *buffer_codec_mx(const struct codec_tile *tile) {
  const struct call *call = tile->call;
  struct piece piece = {.format = call->signature.wire, .type = call->signature.type};
  for (size_t at = 0; at < tile->count; at += PIECE_ELEMENTS) {
    piece.count = tile->count - at < PIECE_ELEMENTS ? tile->count - at : PIECE_ELEMENTS;
    piece.plain_offset = at * call->element_bytes;
    piece.encoded_offset = mx_encoded_bytes(piece.format, at);
    convert_piece(tile, &piece);
  }
  return tile->room;
}
