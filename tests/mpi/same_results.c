/* Runs each collective through the layer and through the MPI's own function, and compares all bytes
 * of the two buffers, those between the blocks too. Rank 0 prints how many calls it compared. */
#include <complex.h>
#include <stdint.h>

#include "tests/mpi/check.h"

enum { MOST_RANKS = 8, AREA_BYTES = 1 << 20, INTS_IN_UNIT = 6 };

static MPI_Comm comm;
static int rank, ranks, compared;
static size_t used_bytes; /* on each side of an area's middle */
static _Alignas(64) char input[AREA_BYTES], initial[AREA_BYTES], layers[AREA_BYTES],
    mpis[AREA_BYTES];
static char situation[128];

/* Buffers start in the middle of their areas, so that displacements may be negative. */
#define MIDDLE(area) ((area) + AREA_BYTES / 2)
#define USED(area) (MIDDLE(area) - used_bytes)

/* The arguments name the output `out`. */
#define COMPARE(function, ...)                                                                     \
  do {                                                                                             \
    memcpy(USED(layers), USED(initial), 2 * used_bytes);                                           \
    memcpy(USED(mpis), USED(initial), 2 * used_bytes);                                             \
    void *out = MIDDLE(layers);                                                                    \
    MPI_##function(__VA_ARGS__, comm);                                                             \
    out = MIDDLE(mpis);                                                                            \
    PMPI_##function(__VA_ARGS__, comm);                                                            \
    if (memcmp(USED(layers), USED(mpis), used_bytes + defined_bytes) != 0)                         \
      fail(#function, __LINE__, situation);                                                        \
    compared++;                                                                                    \
  } while (0)

/* The MPI's own function gets a copy of the input, for the cases that some get wrong in place. */
#define IN_PLACE_FOR_LAYER (out == MIDDLE(layers) ? MPI_IN_PLACE : MIDDLE(initial))

/* `count` of `type` hold INTS_IN_UNIT ints. */
struct unit {
  MPI_Datatype type;
  int count;
};
enum { UNIT_KINDS = 9 };
static struct unit units[UNIT_KINDS];

static void make_units(void) {
  MPI_Datatype type, inner;
  units[0] = (struct unit){MPI_INT, INTS_IN_UNIT};
  MPI_Type_contiguous(3, MPI_INT, &type);
  units[1] = (struct unit){committed(type), 2};
  MPI_Type_vector(3, 2, 3, MPI_INT, &type);
  units[2] = (struct unit){committed(type), 1};
  /* The next two have no gaps, but their ints are not in the order of memory. */
  MPI_Type_create_indexed_block(3, 1, (int[]){2, 0, 1}, MPI_INT, &type);
  units[3] = (struct unit){committed(type), 2};
  MPI_Type_create_struct(2, (int[]){1, 2}, (MPI_Aint[]){8, 0}, (MPI_Datatype[]){MPI_INT, MPI_INT},
                         &type);
  units[4] = (struct unit){committed(type), 2};
  MPI_Type_create_struct(2, (int[]){2, 2}, (MPI_Aint[]){0, 8}, (MPI_Datatype[]){MPI_INT, MPI_2INT},
                         &type);
  units[5] = (struct unit){committed(type), 1};
  MPI_Type_create_resized(MPI_INT, 0, 8, &type);
  units[6] = (struct unit){committed(type), INTS_IN_UNIT};
  /* This one runs backwards from its address, and the last one starts after it. */
  MPI_Type_vector(INTS_IN_UNIT, 1, -1, MPI_INT, &inner);
  MPI_Type_dup(inner, &type);
  units[7] = (struct unit){committed(type), 1};
  MPI_Type_create_hindexed_block(1, 3, (MPI_Aint[]){12}, MPI_INT, &type);
  units[8] = (struct unit){committed(type), 2};
}

static void move_even(struct unit from, struct unit to, int length, int root) {
  size_t defined_bytes = used_bytes;
  const void *in = MIDDLE(input);
  int sent = from.count * length, received = to.count * length;
  bool is_root = rank == root;
  /* Arguments that are not significant on a rank are invalid there. */
  MPI_Datatype none = MPI_DATATYPE_NULL, to_at_root = is_root ? to.type : none;
  COMPARE(Bcast, out, received, to.type, root);
  COMPARE(Gather, in, sent, from.type, is_root ? out : NULL, is_root ? received : -1, to_at_root,
          root);
  COMPARE(Gather, is_root ? MPI_IN_PLACE : in, sent, is_root ? none : from.type, out, received,
          to_at_root, root);
  COMPARE(Scatter, is_root ? in : NULL, sent, is_root ? from.type : none, out, received, to.type,
          root);
  COMPARE(Scatter, in, sent, from.type, is_root ? MPI_IN_PLACE : out, received,
          is_root ? none : to.type, root);
  COMPARE(Allgather, in, sent, from.type, out, received, to.type);
  COMPARE(Allgather, MPI_IN_PLACE, 0, none, out, received, to.type);
  COMPARE(Alltoall, in, sent, from.type, out, received, to.type);
#if MPI_VERSION >= 4
  COMPARE(Bcast_c, out, received, to.type, root);
  COMPARE(Gather_c, in, sent, from.type, out, received, to.type, root);
  COMPARE(Scatter_c, in, sent, from.type, out, received, to.type, root);
  COMPARE(Allgather_c, in, sent, from.type, out, received, to.type);
  COMPARE(Alltoall_c, in, sent, from.type, out, received, to.type);
#endif
}

/* The blocks lie in falling order with gaps, and the last ones before the buffer's address. */
struct blocks {
  int counts[MOST_RANKS], displacements[MOST_RANKS], offsets[MOST_RANKS];
  MPI_Count large_counts[MOST_RANKS];
  MPI_Aint large_displacements[MOST_RANKS], large_offsets[MOST_RANKS];
  MPI_Datatype types[MOST_RANKS];
};

static struct blocks make_blocks(struct unit unit, int length, int shift) {
  struct blocks made;
  MPI_Aint lower_bound, extent;
  MPI_Type_get_extent(unit.type, &lower_bound, &extent);
  for (int peer = 0; peer < ranks; peer++) {
    made.large_counts[peer] = made.counts[peer] = (peer + shift) % 3 * length * unit.count;
    made.large_displacements[peer] = made.displacements[peer] =
        (1 - peer) * (2 * length + 1) * unit.count;
    made.large_offsets[peer] = made.offsets[peer] = made.displacements[peer] * (int)extent;
    made.types[peer] = unit.type;
  }
  return made;
}

static void move_uneven(struct unit from, struct unit to, int length, int root) {
  size_t defined_bytes = used_bytes;
  const void *in = MIDDLE(input);
  bool is_root = rank == root;
  struct blocks s = make_blocks(from, length, 1), r = make_blocks(to, length, 1);
  int sent = s.counts[rank], received = r.counts[rank];
  COMPARE(Gatherv, in, sent, from.type, out, is_root ? r.counts : NULL,
          is_root ? r.displacements : NULL, to.type, root);
  COMPARE(Gatherv, is_root ? MPI_IN_PLACE : in, sent, from.type, out, r.counts, r.displacements,
          to.type, root);
  COMPARE(Scatterv, in, is_root ? s.counts : NULL, is_root ? s.displacements : NULL, from.type, out,
          received, to.type, root);
  COMPARE(Scatterv, in, s.counts, s.displacements, from.type, is_root ? MPI_IN_PLACE : out,
          received, to.type, root);
  COMPARE(Allgatherv, in, sent, from.type, out, r.counts, r.displacements, to.type);
  COMPARE(Allgatherv, MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, out, r.counts, r.displacements, to.type);
#if MPI_VERSION >= 4
  COMPARE(Gatherv_c, in, sent, from.type, out, r.large_counts, r.large_displacements, to.type,
          root);
  COMPARE(Scatterv_c, in, s.large_counts, s.large_displacements, from.type, out, received, to.type,
          root);
  COMPARE(Allgatherv_c, in, sent, from.type, out, r.large_counts, r.large_displacements, to.type);
#endif

  s = make_blocks(from, length, rank);
  r = make_blocks(to, length, rank);
  COMPARE(Alltoallv, in, s.counts, s.displacements, from.type, out, r.counts, r.displacements,
          to.type);
  COMPARE(Alltoallw, in, s.counts, s.offsets, s.types, out, r.counts, r.offsets, r.types);
#if MPI_VERSION >= 4
  COMPARE(Alltoallv_c, in, s.large_counts, s.large_displacements, from.type, out, r.large_counts,
          r.large_displacements, to.type);
  COMPARE(Alltoallw_c, in, s.large_counts, s.large_offsets, s.types, out, r.large_counts,
          r.large_offsets, r.types);
#endif
}

static void exchange_in_place(struct unit unit, int length) {
  size_t defined_bytes = used_bytes;
  int count = unit.count * length;
  struct blocks b = make_blocks(unit, length, rank);
  COMPARE(Alltoall, IN_PLACE_FOR_LAYER, count, unit.type, out, count, unit.type);
  COMPARE(Alltoallv, IN_PLACE_FOR_LAYER, b.counts, b.displacements, unit.type, out, b.counts,
          b.displacements, unit.type);
  COMPARE(Alltoallw, IN_PLACE_FOR_LAYER, b.counts, b.offsets, b.types, out, b.counts, b.offsets,
          b.types);
}

static void move_all(void) {
  for (int i = 0; i < AREA_BYTES; i++) {
    input[i] = (char)(i * 31 + i / 251 + rank * 7);
    initial[i] = (char)(i * 17 + i / 241 + rank * 13);
  }
  const int lengths[] = {0, 1, 900};
  for (int turn = 0; turn < UNIT_KINDS * LENGTH(lengths); turn++) {
    int length = lengths[turn / UNIT_KINDS];
    used_bytes = (size_t)(2 * length + 2) * (size_t)ranks * 2 * INTS_IN_UNIT * sizeof(int);
    int from = (turn + rank) % UNIT_KINDS, to = (2 * turn + 5 * rank) % UNIT_KINDS;
    snprintf(situation, sizeof situation, "length %d, from unit %d to %d", length, from, to);
    move_even(units[from], units[to], length, turn % ranks);
    move_uneven(units[from], units[to], length, turn % ranks);
    exchange_in_place(units[to], length);
  }
}

/* Small integers give the same result in any order, and no type overflows. */
#define FILLER(name, type, value)                                                                  \
  static void fill_##name(void *buffer, int count, int salt) {                                     \
    for (int i = 0; i < count; i++) {                                                              \
      int n = (i * (salt + 2) + salt + i / 5) % 4;                                                 \
      ((type *)buffer)[i] = (type)(value); /* NOLINT(bugprone-macro-parentheses) */                \
    }                                                                                              \
  }
FILLER(int8, int8_t, n - 1)
FILLER(int16, int16_t, n - 1)
FILLER(int32, int32_t, n - 1)
FILLER(int64, int64_t, n - 1)
FILLER(float, float, n + 1)
FILLER(double, double, n + 1)
FILLER(bool, bool, n)
FILLER(complex, double complex, n + 1 + I * (n + 2))

enum { SUM = 1, PROD = 2, ORDER = 4, LOGIC = 8, BITS = 16, INTEGER = 31 };
static const struct {
  MPI_Op op;
  int group;
} ops[] = {{MPI_SUM, SUM},    {MPI_PROD, PROD}, {MPI_MIN, ORDER},  {MPI_MAX, ORDER},
           {MPI_LAND, LOGIC}, {MPI_LOR, LOGIC}, {MPI_LXOR, LOGIC}, {MPI_BAND, BITS},
           {MPI_BOR, BITS},   {MPI_BXOR, BITS}};

/* The MPIs' own arithmetic is no reference for the rest: Open MPI's vector code saturates small
 * unsigned sums, and MPICH compares unsigned values as signed. */
static const struct number {
  MPI_Datatype type;
  void (*fill)(void *, int, int);
  int groups;
} numbers[] = {
    {MPI_SIGNED_CHAR, fill_int8, INTEGER},
    {MPI_SHORT, fill_int16, INTEGER},
    {MPI_INT, fill_int32, INTEGER},
    {MPI_LONG_LONG, fill_int64, INTEGER},
    {MPI_UINT8_T, fill_int8, LOGIC | BITS},
    {MPI_UINT16_T, fill_int16, PROD | LOGIC | BITS},
    {MPI_UNSIGNED, fill_int32, INTEGER & ~ORDER},
    {MPI_UINT64_T, fill_int64, INTEGER & ~ORDER},
    {MPI_FLOAT, fill_float, SUM | PROD | ORDER},
    {MPI_DOUBLE, fill_double, SUM | PROD | ORDER},
    {MPI_C_BOOL, fill_bool, LOGIC},
    {MPI_BYTE, fill_int8, BITS},
    {MPI_C_DOUBLE_COMPLEX, fill_complex, SUM},
};

static void reduce(MPI_Datatype type, MPI_Op op, int count, int root) {
  size_t defined_bytes = used_bytes;
  const void *in = MIDDLE(input);
  int counts[MOST_RANKS], type_bytes;
  for (int peer = 0; peer < ranks; peer++) counts[peer] = (peer + root) % 3 * count / 2;
  MPI_Type_size(type, &type_bytes);
  COMPARE(Allreduce, in, out, count, type, op);
  COMPARE(Allreduce, MPI_IN_PLACE, out, count, type, op);
  COMPARE(Reduce, in, rank == root ? out : NULL, count, type, op, root);
  COMPARE(Reduce, rank == root ? IN_PLACE_FOR_LAYER : in, out, count, type, op, root);
  COMPARE(Reduce_scatter_block, in, out, count, type, op);
  COMPARE(Reduce_scatter, in, out, counts, type, op);
#if MPI_VERSION >= 4
  MPI_Count large_counts[MOST_RANKS];
  for (int peer = 0; peer < ranks; peer++) large_counts[peer] = counts[peer];
  COMPARE(Allreduce_c, in, out, count, type, op);
  COMPARE(Reduce_c, in, out, count, type, op, root);
  COMPARE(Reduce_scatter_block_c, in, out, count, type, op);
  COMPARE(Reduce_scatter_c, in, out, large_counts, type, op);
#endif
  /* In place, the standard leaves open what follows the result. */
  defined_bytes = (size_t)count * (size_t)type_bytes;
  COMPARE(Reduce_scatter_block, MPI_IN_PLACE, out, count, type, op);
  defined_bytes = (size_t)counts[rank] * (size_t)type_bytes;
  COMPARE(Reduce_scatter, MPI_IN_PLACE, out, counts, type, op);
}

static void reduce_all(void) {
  const int counts[] = {0, 1, 37, 3001};
  int turn = 0;
  for (int n = 0; n < LENGTH(numbers); n++) {
    for (int o = 0; o < LENGTH(ops); o++) {
      if (!(numbers[n].groups & ops[o].group)) continue;
      int count = counts[(++turn + n) % LENGTH(counts)];
      used_bytes = (size_t)(count * ranks + 1) * sizeof(double complex);
      numbers[n].fill(MIDDLE(input), count * ranks, rank);
      numbers[n].fill(MIDDLE(initial), count * ranks, rank + 1);
      snprintf(situation, sizeof situation, "count %d, type %d, operator %d", count, n, o);
      reduce(numbers[n].type, ops[o].op, count, turn % ranks);
    }
  }
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  /* The ranks are in reverse order, so that one taken from the wrong communicator shows. */
  MPI_Comm_split(MPI_COMM_WORLD, 0, -rank_in(MPI_COMM_WORLD), &comm);
  rank = rank_in(comm);
  ranks = size_of(comm);
  CHECK(ranks <= 4);
  make_units();
  move_all();
  reduce_all();
  if (rank == 0) printf("%d\n", compared);
  return MPI_Finalize();
}
