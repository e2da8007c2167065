/* Tile descriptors and box copies, against a loop over single elements. */
#include "mccl/api/tile.h"
#include "mccl/base/error.h"
#include "tests/unit/kernels/tensors.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { TRIALS = 3000 };

static struct box place(const struct drawn_tensor *drawn, struct tensor *tensor) {
  struct box box;
  assert_int_equal(tile_open(&drawn->tile, drawn->coordinates, tensor), mcclSuccess);
  box_place(&box, tensor, drawn->coordinates, 0, 0);
  return box;
}

/* Where byte `at` of the box lies in the dense buffer, by the rule in mccl_tile.h. */
static size_t buffer_offset(const struct drawn_tensor *drawn, size_t at) {
  size_t row_bytes = drawn->box[0] * drawn->element_bytes, width = drawn->swizzle;
  if (!width) return at;
  size_t offset = at / row_bytes * width + at % row_bytes;
  return offset ^ (((offset >> 7) % (width / 16)) << 4);
}

static void loads_and_stores_match_a_naive_loop(void **state) {
  (void)state;
  for (int trial = 0; trial < TRIALS; trial++) {
    struct drawn_tensor drawn = draw_tensor(true);
    struct tensor tensor;
    struct box box = place(&drawn, &tensor);
    size_t box_bytes = 0, buffer_bytes = 0;
    assert_int_equal(mcclTileGetBytes(&drawn.tile, &box_bytes, &buffer_bytes), mcclSuccess);
    assert_int_equal(box_bytes, drawn.count * drawn.element_bytes);
    char *dense = naive_read(&drawn), *buffer = random_bytes(buffer_bytes);
    char *want = copy_of(buffer, buffer_bytes);
    for (size_t at = 0; at < box_bytes; at++) want[buffer_offset(&drawn, at)] = dense[at];
    box_load(&box, &tensor, buffer);
    assert_memory_equal(buffer, want, buffer_bytes);

    for (size_t at = 0; at < box_bytes; at++)
      dense[at] = buffer[buffer_offset(&drawn, at)] = (char)random_bits();
    char *after = copy_of(drawn.memory, drawn.memory_bytes);
    naive_write(&drawn, after, dense);
    box_store(&box, &tensor, buffer);
    assert_memory_equal(drawn.memory, after, drawn.memory_bytes);
    free(dense);
    free(buffer);
    free(want);
    free(after);
    free(drawn.memory);
  }
}

static void a_box_can_be_moved_in_pieces_of_any_size(void **state) {
  (void)state;
  for (int trial = 0; trial < TRIALS; trial++) {
    struct drawn_tensor drawn = draw_tensor(false);
    struct tensor tensor;
    struct box box = place(&drawn, &tensor);
    char *before = naive_read(&drawn), *got = random_bytes(tensor.box_bytes),
         *dense = random_bytes(tensor.box_bytes);
    char *after = copy_of(drawn.memory, drawn.memory_bytes);
    naive_write(&drawn, after, dense);
    for (size_t at = 0, bytes = 0; at < tensor.box_bytes; at += bytes) {
      bytes = 1 + random_below(tensor.box_bytes - at);
      box_read(&box, at, bytes, got + at);
      box_write(&box, at, bytes, dense + at);
    }
    assert_memory_equal(got, before, tensor.box_bytes);
    assert_memory_equal(drawn.memory, after, drawn.memory_bytes);
    free(before);
    free(got);
    free(dense);
    free(after);
    free(drawn.memory);
  }
}

/* Whether a store bypasses the cache depends on its alignment, and on how it is clipped. */
static void stores_into_a_tensor_that_exceeds_the_cache_are_exact(void **state) {
  (void)state;
  enum { COLUMNS = 1024, ROWS = 1 << 16, WIDTH = 256, HEIGHT = 64, SEEN_ROWS = HEIGHT + 2 };
  const size_t pitches[] = {COLUMNS, COLUMNS + 16};
  const int64_t columns[] = {-64, 0, 16, 64, COLUMNS - 64};
  char *memory = aligned_alloc(64, ROWS * pitches[1]),
       *dense = random_bytes((size_t)WIDTH * HEIGHT);
  assert_non_null(memory);
  for (int trial = 0; trial < 10; trial++) {
    size_t pitch = pitches[trial % 2];
    const int64_t at[] = {columns[trial / 2], 1};
    char *want = random_bytes(SEEN_ROWS * pitch);
    memcpy(memory, want, SEEN_ROWS * pitch);
    for (int64_t i = 0; i < (int64_t)WIDTH * HEIGHT; i++) {
      int64_t column = at[0] + i % WIDTH, row = at[1] + i / WIDTH;
      if (column >= 0 && column < COLUMNS) want[row * pitch + column] = dense[i];
    }
    mcclTile_t tile;
    assert_int_equal(mcclTileEncode(&tile, memory, mcclUint8, 2, (size_t[]){COLUMNS, ROWS},
                                    (size_t[]){1, pitch}, (size_t[]){WIDTH, HEIGHT}, 0, 0),
                     mcclSuccess);
    assert_int_equal(mcclTileStore(&tile, at, dense, NULL, NULL), mcclSuccess);
    assert_memory_equal(memory, want, SEEN_ROWS * pitch);
    free(want);
  }
  free(dense);
  free(memory);
}

static void a_stride_of_zero_repeats_and_far_coordinates_fill(void **state) {
  (void)state;
  int16_t row[] = {1, 2}, got[4];
  mcclTile_t tile;
  struct tensor tensor;
  struct box box;
  assert_int_equal(mcclTileEncode(&tile, row, mcclInt16, 2, (size_t[]){2, SIZE_MAX},
                                  (size_t[]){2, 0}, (size_t[]){2, 2}, 0, 0),
                   mcclSuccess);
  const int64_t far[] = {0, INT64_MAX}, outside[] = {INT64_MIN, INT64_MAX};
  assert_int_equal(tile_open(&tile, far, &tensor), mcclSuccess);
  box_place(&box, &tensor, far, 1, MCCL_MAX_RANKS);
  box_load(&box, &tensor, got);
  assert_memory_equal(got, ((int16_t[]){1, 2, 1, 2}), sizeof got);
  box_place(&box, &tensor, outside, 0, 0);
  box_load(&box, &tensor, got);
  assert_memory_equal(got, ((int16_t[4]){0}), sizeof got);
}

#define ASSERT_REFUSED(words, ...)                                                                 \
  do {                                                                                             \
    mcclTile_t tile;                                                                               \
    assert_int_equal(mcclTileEncode(&tile, __VA_ARGS__), mcclInvalidArgument);                     \
    assert_non_null(strstr(error_message(), words));                                               \
    assert_int_equal(mcclTileGetBytes(&tile, NULL, NULL), mcclInvalidArgument);                    \
  } while (0)

static void bad_descriptors_are_refused_when_encoded(void **state) {
  (void)state;
  float data[1];
  const size_t small[] = {9, 1, 1, 1, 1, 1}, huge[] = {1ULL << 32, 1ULL << 32}, none[] = {0};
  const size_t tall[] = {1, 1ULL << 60};
  ASSERT_REFUSED("from 1 to 5 dimensions, not 6", data, mcclFloat32, 6, small, NULL, small, 0, 0);
  ASSERT_REFUSED("not 0", data, mcclFloat32, 0, small, NULL, small, 0, 0);
  ASSERT_REFUSED("tensor's size overflows", data, mcclFloat32, 2, huge, NULL, small, 0, 0);
  ASSERT_REFUSED("tensor's size overflows", data, mcclFloat32, 1, huge, huge, small, 0, 0);
  const size_t backwards[] = {(size_t)-4};
  ASSERT_REFUSED("strides[0] is -4", data, mcclFloat32, 1, small, backwards, small, 0, 0);
  ASSERT_REFUSED("box's size overflows", data, mcclFloat32, 2, small, NULL, huge, 0, 0);
  ASSERT_REFUSED("padded", data, mcclInt8, 2, small, NULL, tall, mcclTileSwizzle32, 0);
  ASSERT_REFUSED("at most 8", data, mcclFloat32, 1, small, NULL, small, mcclTileSwizzle32, 0);
  ASSERT_REFUSED("swizzle 48 is unknown", data, mcclFloat32, 1, small, NULL, small, 48, 0);
  ASSERT_REFUSED("box[0] is 0", data, mcclFloat32, 1, small, NULL, none, 0, 0);
  ASSERT_REFUSED("int32 has no NaN", data, mcclInt32, 1, small, NULL, small, 0, mcclTileFillNan);
  ASSERT_REFUSED("fill 2 is unknown", data, mcclFloat32, 1, small, NULL, small, 0, 2);
  ASSERT_REFUSED("is unknown", data, mcclNumTypes, 1, small, NULL, small, 0, 0);
  ASSERT_REFUSED("base is NULL", NULL, mcclFloat32, 1, small, NULL, small, 0, 0);
  ASSERT_REFUSED("shape is NULL", data, mcclFloat32, 1, NULL, NULL, small, 0, 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(loads_and_stores_match_a_naive_loop),
      cmocka_unit_test(a_box_can_be_moved_in_pieces_of_any_size),
      cmocka_unit_test(stores_into_a_tensor_that_exceeds_the_cache_are_exact),
      cmocka_unit_test(a_stride_of_zero_repeats_and_far_coordinates_fill),
      cmocka_unit_test(bad_descriptors_are_refused_when_encoded),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
