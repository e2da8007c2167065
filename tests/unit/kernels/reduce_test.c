/* Every path that this CPU can run, against arithmetic done one element at a time. */
#include "mccl/kernels/reduce_path.h"
#include "mccl/kernels/types.h"
#include "tests/unit/kernels/numbers.h"

#include <fenv.h>
#include <float.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

typedef __int128 int128;

static const mcclDataType_t types[] = {
    mcclInt8,    mcclUint8,   mcclInt16,   mcclInt32,    mcclUint32,     mcclInt64,     mcclUint64,
    mcclFloat16, mcclFloat32, mcclFloat64, mcclBfloat16, mcclFloat8e4m3, mcclFloat8e5m2};
static const mcclRedOp_t operators[] = {mcclSum, mcclProd,   mcclMax,   mcclMin,
                                        mcclAvg, mcclBitAnd, mcclBitOr, mcclBitXor};
enum { TYPES = 13, OPERATORS = 8, MOST_SOURCES = 9, GUARD = 0x5a };

#define for_each_level(level) for (enum cpu_level level = 0; (level) <= cpu_level(); (level)++)

/* ---- The reference ---- */

static struct float_layout layout_of(mcclDataType_t type) {
  switch (type) {
  case mcclFloat16: return (struct float_layout){16, 10, 15, 0x7bff, 0x7c00, 0x7e00, false};
  case mcclBfloat16: return LAYOUT_BFLOAT16;
  case mcclFloat8e4m3: return LAYOUT_E4M3;
  case mcclFloat8e5m2: return LAYOUT_E5M2;
  default: return LAYOUT_FLOAT32;
  }
}

static double read_float(mcclDataType_t type, uint64_t bits) {
  double value = 0;
  memcpy(&value, &bits, sizeof value);
  return type == mcclFloat64 ? value : layout_decode(layout_of(type), (uint32_t)bits);
}

static uint64_t write_float(mcclDataType_t type, double value) {
  uint64_t bits = 0x7ff8ULL << 48;
  if (type != mcclFloat64) return layout_encode(layout_of(type), value);
  if (!isnan(value)) memcpy(&bits, &value, sizeof bits);
  return bits;
}

static uint64_t reduce_floats(mcclDataType_t type, mcclRedOp_t op, const uint64_t *inputs,
                              int count) {
  double total = read_float(type, inputs[0]);
  for (int i = 1; i < count; i++) {
    double value = read_float(type, inputs[i]);
    bool less = value < total || (value == total && signbit(value));
    if (op == mcclProd)
      total *= value;
    else if (op == mcclSum || op == mcclAvg)
      total += value;
    else if (isnan(total) || isnan(value))
      total = NAN;
    else if (less == (op == mcclMin))
      total = value;
    if (type != mcclFloat64) total = (float)total;
  }
  if (op == mcclAvg) total = type == mcclFloat64 ? total / count : (float)total / (float)count;
  return write_float(type, total);
}

static int128 read_integer(mcclDataType_t type, uint64_t bits) {
  if (type == mcclUint8 || type == mcclUint32 || type == mcclUint64) return bits;
  int unused = 64 - 8 * (int)type_bytes(type);
  return (int64_t)(bits << unused) >> unused;
}

static uint64_t reduce_integers(mcclDataType_t type, mcclRedOp_t op, const uint64_t *inputs,
                                int count) {
  int128 total = read_integer(type, inputs[0]);
  for (int i = 1; i < count; i++) {
    int128 value = read_integer(type, inputs[i]);
    switch (op) {
    case mcclProd: total = (uint64_t)((uint64_t)total * (uint64_t)value); break;
    case mcclMax: total = value > total ? value : total; break;
    case mcclMin: total = value < total ? value : total; break;
    case mcclBitAnd: total &= value; break;
    case mcclBitOr: total |= value; break;
    case mcclBitXor: total ^= value; break;
    default: total += value;
    }
  }
  return (uint64_t)(op == mcclAvg ? total / count : total);
}

static uint64_t expected(mcclDataType_t type, mcclRedOp_t op, const uint64_t *inputs, int count) {
  return (type_is_float(type) ? reduce_floats : reduce_integers)(type, op, inputs, count);
}

static uint64_t element(const void *data, mcclDataType_t type, size_t index) {
  uint64_t bits = 0;
  memcpy(&bits, (const char *)data + index * type_bytes(type), type_bytes(type));
  return bits;
}

/* Any bits, the ends of the range, or values close enough for their sum to round. */
static uint64_t draw(mcclDataType_t type) {
  static const double special[] = {0.0, -0.0, INFINITY, -INFINITY, NAN, 1, -1, DBL_MIN};
  uint64_t bits = random_bits();
  uint64_t sign = 1ULL << (8 * type_bytes(type) - 1);
  switch (random_below(8)) {
  case 0: return bits % 4 - 2 + (bits & sign);
  case 1: return type_is_float(type) ? write_float(type, special[bits % 8]) : 0;
  case 2:
  case 3: return bits;
  default: return type_is_float(type) ? write_float(type, 4 * random_normal()) : bits % 200 - 100;
  }
}

/* ---- Random jobs ---- */

enum form { AT_ONCE, IN_PLACE, THROUGH_A_PARTIAL, STREAMING, FORMS };

struct trial {
  mcclDataType_t type;
  mcclRedOp_t op;
  size_t count;
  int source_count;
  struct reduce_source sources[MOST_SOURCES];
  char *allocations[MOST_SOURCES];
};

static void run_form(const struct trial *trial, const struct reduce_kernel *kernel, enum form form,
                     void *result) {
  struct reduce_source sources[MOST_SOURCES];
  memcpy(sources, trial->sources, sizeof sources);
  struct reduce_job job = {result, sources,           trial->source_count, trial->count,
                           false,  form == STREAMING, trial->source_count};
  char *wide = malloc(trial->count * kernel->accumulator_bytes + 1);
  int chosen = (int)random_below(trial->source_count);
  if (form == IN_PLACE) {
    memcpy(result, sources[chosen].data, trial->count * type_bytes(trial->type));
    sources[chosen].data = result;
  } else if (form == THROUGH_A_PARTIAL) {
    kernel->reduce(
        &(struct reduce_job){wide, sources, chosen + 1, trial->count, true, chosen % 2, 99});
    sources[chosen] = (struct reduce_source){wide, true};
    job.sources += chosen;
    job.source_count -= chosen;
  }
  kernel->reduce(&job);
  free(wide);
}

static void check_trial(const struct trial *trial) {
  size_t bytes = type_bytes(trial->type);
  size_t offset = random_below(2) ? random_below(64) : bytes * random_below(8);
  size_t room = offset + trial->count * bytes + 64;
  char *want = malloc(room), *got = malloc(room);
  memset(want, GUARD, room);
  for (size_t i = 0; i < trial->count; i++) {
    uint64_t inputs[MOST_SOURCES] = {0};
    for (int s = 0; s < trial->source_count; s++)
      inputs[s] = element(trial->sources[s].data, trial->type, i);
    uint64_t bits = expected(trial->type, trial->op, inputs, trial->source_count);
    memcpy(want + offset + i * bytes, &bits, bytes);
  }
  for_each_level(level) {
    for (enum form form = 0; form < FORMS; form++) {
      memset(got, GUARD, room);
      run_form(trial, reduce_path_find(reduce_path_at(level), trial->type, trial->op), form,
               got + offset);
      if (memcmp(got, want, room) != 0)
        fail_msg("%s: %s of %d x %zu %s, form %d", cpu_level_name(level), operator_name(trial->op),
                 trial->source_count, trial->count, type_name(trial->type), form);
    }
  }
  free(want);
  free(got);
}

static void check_random_job(mcclDataType_t type, mcclRedOp_t op, size_t count) {
  struct trial trial = {.type = type, .op = op, .count = count};
  trial.source_count = 1 + (int)random_below(random_below(4) ? 3 : MOST_SOURCES);
  for (int s = 0; s < trial.source_count; s++) {
    size_t offset = 1 + random_below(16);
    trial.allocations[s] = malloc(offset + count * type_bytes(type));
    trial.sources[s].data = trial.allocations[s] + offset;
    for (size_t i = 0; i < count; i++) {
      uint64_t bits = draw(type);
      memcpy(trial.allocations[s] + offset + i * type_bytes(type), &bits, type_bytes(type));
    }
  }
  check_trial(&trial);
  for (int s = 0; s < trial.source_count; s++) free(trial.allocations[s]);
}

static void every_path_matches_the_reference_at_any_count_and_offset(void **state) {
  (void)state;
  print_message("paths up to %s\n", cpu_level_name(cpu_level()));
  for (int t = 0; t < TYPES; t++) {
    for (int o = 0; o < (type_is_float(types[t]) ? mcclNumOps : OPERATORS); o++) {
      for (size_t count = 0; count <= 130; count++) check_random_job(types[t], operators[o], count);
      for (int i = 0; i < 8; i++) check_random_job(types[t], operators[o], 256 + random_below(900));
    }
  }
}

/* ---- Particular values ---- */

/* Folds one value from each source, repeated through the vector body and the tail. */
static void assert_folds_to(mcclDataType_t type, mcclRedOp_t op, const uint64_t *inputs, int count,
                            uint64_t want) {
  enum { REPEATS = 259 };
  size_t bytes = type_bytes(type);
  char *data = malloc(bytes * REPEATS * count);
  struct reduce_source *sources = calloc(count, sizeof *sources);
  for (size_t i = 0; i < (size_t)count * REPEATS; i++)
    memcpy(data + i * bytes, &inputs[i / REPEATS], bytes);
  for (int s = 0; s < count; s++) sources[s].data = data + bytes * REPEATS * s;
  for_each_level(level) {
    uint64_t result[REPEATS];
    reduce_path_find(reduce_path_at(level), type, op)
        ->reduce(&(struct reduce_job){result, sources, count, REPEATS, false, false, count});
    for (size_t i = 0; i < REPEATS; i++) assert_int_equal(element(result, type, i), want);
  }
  free(sources);
  free(data);
}

#define ASSERT_FOLDS_TO(want, type, op, ...)                                                       \
  assert_folds_to(type, op, (uint64_t[]){__VA_ARGS__}, sizeof((uint64_t[]){__VA_ARGS__}) / 8, want)

static void integers_wrap_and_keep_their_signedness(void **state) {
  (void)state;
  ASSERT_FOLDS_TO(0x8000, mcclInt16, mcclSum, 16384, 16384);
  ASSERT_FOLDS_TO(0, mcclUint64, mcclMin, 0, UINT64_MAX);
  ASSERT_FOLDS_TO(0xff, mcclInt8, mcclAvg, 0xff, 0xfe);
}

static void the_average_of_the_most_ranks_does_not_overflow(void **state) {
  (void)state;
  static uint64_t inputs[MCCL_MAX_RANKS];
  for (int t = 0; !type_is_float(types[t]); t++) {
    uint64_t sign = 1ULL << (8 * type_bytes(types[t]) - 1);
    const uint64_t extremes[] = {sign - 1, sign, sign | (sign - 1)};
    for (int e = 0; e < 3; e++) {
      for (int i = 0; i < MCCL_MAX_RANKS; i++) inputs[i] = extremes[e];
      assert_folds_to(types[t], mcclAvg, inputs, MCCL_MAX_RANKS, extremes[e]);
    }
  }
}

static void small_floats_round_once(void **state) {
  (void)state;
  const uint64_t one = 0x3f80;
  ASSERT_FOLDS_TO(0x4384, mcclBfloat16, mcclSum, 0x4380, one, one, one, one, one, one, one, one);
  ASSERT_FOLDS_TO(0x7bff, mcclFloat16, mcclAvg, 0x7bff, 0x7bff, 0x7bff);
}

static void only_8_bit_floats_saturate(void **state) {
  (void)state;
  ASSERT_FOLDS_TO(0x7c00, mcclFloat16, mcclSum, 0x7bff, 0x7bff);
  ASSERT_FOLDS_TO(0xfe, mcclFloat8e4m3, mcclSum, 0xfe, 0xfe);
  ASSERT_FOLDS_TO(0x7b, mcclFloat8e5m2, mcclSum, 0x7b, 0x7b);
  ASSERT_FOLDS_TO(0x7c, mcclFloat8e5m2, mcclSum, 0x7c, 0x01);
}

static void nan_wins_and_zeros_are_ordered(void **state) {
  (void)state;
  for (int position = 0; position < 4; position++) {
    uint64_t inputs[] = {0x3f800000, 0x40000000, 0x40400000, 0x40800000};
    inputs[position] = 0xff800001;
    assert_folds_to(mcclFloat32, mcclMin, inputs, 4, 0x7fc00000);
    assert_folds_to(mcclFloat32, mcclMax, inputs, 4, 0x7fc00000);
  }
  ASSERT_FOLDS_TO(0x80000000, mcclFloat32, mcclMin, 0, 0x80000000, 0);
  ASSERT_FOLDS_TO(0, mcclFloat32, mcclMax, 0x80000000, 0, 0x80000000);
}

static void the_callers_floating_point_mode_is_ignored_and_kept(void **state) {
  (void)state;
  fesetround(FE_UPWARD);
#ifdef __x86_64__
  cpu_write_mode(cpu_read_mode() | 0x8040); /* flush subnormal inputs and results */
#elif defined(__aarch64__)
  cpu_write_mode(cpu_read_mode() | 1 << 24); /* the same */
#endif
  uint64_t mode = cpu_read_mode();
  ASSERT_FOLDS_TO(3, mcclFloat32, mcclSum, 1, 2);
  ASSERT_FOLDS_TO(0x3f800000, mcclFloat32, mcclSum, 0x3f800000, 0x30000000);
  assert_int_equal(cpu_read_mode() | CPU_STICKY_FLAGS, mode | CPU_STICKY_FLAGS);
  fesetenv(FE_DFL_ENV);
}

static void scaling_is_a_wide_product(void **state) {
  (void)state;
  enum { COUNT = 77 };
  for (int t = 0; t < TYPES * 20; t++) {
    mcclDataType_t type = types[t % TYPES];
    uint64_t values[COUNT], scalars[COUNT], want[COUNT] = {0}, scalar = draw(type);
    for (size_t i = 0; i < COUNT; i++) {
      values[i] = random_bits();
      memcpy((char *)scalars + i * type_bytes(type), &scalar, type_bytes(type));
    }
    struct reduce_source sources[] = {{values, false}, {scalars, false}};
    reduce_find(type, mcclProd)
        ->reduce(&(struct reduce_job){want, sources, 2, COUNT, true, false, 1});
    for_each_level(level) {
      uint64_t got[COUNT] = {0};
      reduce_path_at(level)->types[type == mcclInt16 ? REDUCE_INT16 : (int)type].scale(
          got, values, &scalar, COUNT);
      assert_memory_equal(got, want, sizeof want);
    }
  }
}

static void a_streaming_copy_writes_its_bytes_and_no_others(void **state) {
  (void)state;
  char from[512], got[512], want[512];
  for (size_t i = 0; i < sizeof from; i++) from[i] = (char)random_bits();
  for_each_level(level) {
    for (size_t bytes = 0; bytes < 400; bytes++) {
      size_t offset = random_below(64);
      memset(got, GUARD, sizeof got);
      memset(want, GUARD, sizeof want);
      memcpy(want + offset, from + 3, bytes);
      reduce_path_at(level)->copy_streaming(got + offset, from + 3, bytes);
      assert_memory_equal(got, want, sizeof want);

      char other[512];
      memset(got, GUARD, sizeof got);
      memset(other, GUARD, sizeof other);
      reduce_path_at(level)->copy_twice(other + 5, got + offset, from + 3, bytes, offset % 2);
      assert_memory_equal(got, want, sizeof want);
      assert_memory_equal(other + 5, from + 3, bytes);
      assert_true(other[4] == (char)GUARD && other[5 + bytes] == (char)GUARD);
    }
  }
}

static void streamed_rows_leave_the_gaps_between_them(void **state) {
  (void)state;
  enum { ROWS = 3, STRIDE = 256 };
  _Alignas(CACHE_LINE_BYTES) char from[1 + ROWS * STRIDE], got[ROWS * STRIDE], want[ROWS * STRIDE];
  for (size_t i = 0; i < sizeof from; i++) from[i] = (char)random_bits();
  for_each_level(level) {
    for (size_t width = CACHE_LINE_BYTES; width <= STRIDE; width += CACHE_LINE_BYTES) {
      memset(got, GUARD, sizeof got);
      memset(want, GUARD, sizeof want);
      for (size_t row = 0; row < ROWS; row++)
        memcpy(want + row * STRIDE, from + 1 + row * width, width);
      reduce_path_at(level)->stream_rows(got, STRIDE, from + 1, width, ROWS);
      assert_memory_equal(got, want, sizeof want);
    }
  }
}

static void unknown_and_senseless_pairs_have_no_kernel(void **state) {
  (void)state;
  assert_null(reduce_find(mcclNumTypes, mcclSum));
  assert_null(reduce_find((mcclDataType_t)-1, mcclSum));
  assert_null(reduce_find(mcclInt32, mcclNumOps));
  assert_null(reduce_find(mcclInt32, mcclMaxRedOp));
  assert_null(reduce_find(mcclFloat32, mcclBitOr));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_path_matches_the_reference_at_any_count_and_offset),
      cmocka_unit_test(integers_wrap_and_keep_their_signedness),
      cmocka_unit_test(the_average_of_the_most_ranks_does_not_overflow),
      cmocka_unit_test(small_floats_round_once),
      cmocka_unit_test(only_8_bit_floats_saturate),
      cmocka_unit_test(nan_wins_and_zeros_are_ordered),
      cmocka_unit_test(the_callers_floating_point_mode_is_ignored_and_kept),
      cmocka_unit_test(scaling_is_a_wide_product),
      cmocka_unit_test(a_streaming_copy_writes_its_bytes_and_no_others),
      cmocka_unit_test(streamed_rows_leave_the_gaps_between_them),
      cmocka_unit_test(unknown_and_senseless_pairs_have_no_kernel),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
