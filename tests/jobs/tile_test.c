/* Boxes on streams and between ranks. All ranks draw the same tensors, then scramble their own.
 * Labels: threads */
#include "tests/support/job.h"
#include "tests/unit/kernels/tensors.h"

enum { TRIALS = 150 };

static void scramble(const struct drawn_tensor *drawn, int rank) {
  for (size_t at = 0; at < drawn->memory_bytes; at++)
    drawn->memory[at] = (char)(drawn->memory[at] ^ (rank * 37));
}

static char *box_of_rank(const struct drawn_tensor *drawn, int rank) {
  scramble(drawn, rank);
  char *dense = naive_read(drawn);
  scramble(drawn, rank);
  return dense;
}

static void queued_copies_count_their_bytes_and_keep_their_arguments(struct rank *self) {
  (void)self;
  float matrix[2][3] = {{1, 2, 3}, {4, 5, 6}}, buffer[4];
  int64_t at[] = {2, 0};
  mcclTile_t tile;
  mcclStream_t loads, stores;
  mcclSemaphore_t start, loaded, stored;
  OK(mcclTileEncode(&tile, matrix, mcclFloat32, 2, (size_t[]){3, 2}, NULL, (size_t[]){2, 2}, 0, 0));
  OK(mcclStreamCreate(&loads));
  OK(mcclStreamCreate(&stores));
  OK(mcclSemaphoreCreate(&start, 0));
  OK(mcclSemaphoreCreate(&loaded, 0));
  OK(mcclSemaphoreCreate(&stored, 0));
  OK(mcclStreamWaitSemaphore(stores, loaded, sizeof buffer));
  OK(mcclTileStore(&tile, (int64_t[]){0, -1}, buffer, stored, stores));
  OK(mcclStreamWaitSemaphore(loads, start, 1));
  OK(mcclTileLoad(&tile, at, buffer, loaded, loads));
  memset(&tile, 0, sizeof tile);
  at[0] = 0;
  OK(mcclSemaphoreDestroy(loaded));
  OK(mcclSemaphoreSignal(start, 1));
  OK(mcclSemaphoreWait(stored, sizeof buffer, JOB_DEADLINE_SECONDS));
  CHECK(memcmp(buffer, (float[]){3, 0, 6, 0}, sizeof buffer) == 0);
  CHECK(memcmp(matrix, (float[]){6, 0, 3, 4, 5, 6}, sizeof matrix) == 0);
  OK(mcclStreamDestroy(loads));
  OK(mcclStreamDestroy(stores));
  OK(mcclSemaphoreDestroy(start));
  OK(mcclSemaphoreDestroy(stored));
}

/* The root multicasts to all ranks, itself too. Each receives into a box or into a plain buffer. */
static void a_multicast_reaches_boxes_and_plain_buffers(struct rank *self) {
  int everyone[JOB_MAX_RANKS];
  for (int rank = 0; rank < self->ranks; rank++) everyone[rank] = rank;
  for (int trial = 0; trial < TRIALS; trial++) {
    check_context("trial %d", trial);
    struct drawn_tensor drawn = draw_tensor(true);
    size_t bytes = drawn.count * drawn.element_bytes;
    int root = trial % self->ranks;
    bool plain = (random_bits() >> self->index) & 1;
    char *sent = box_of_rank(&drawn, root), *memory = zero_bytes(drawn.memory_bytes);
    char *want = zero_bytes(drawn.memory_bytes), *buffer = zero_bytes(bytes);
    mcclTile_t into;
    OK(mcclTileEncode(&into, memory, drawn.type, drawn.dimensions, drawn.shape, drawn.strides,
                      drawn.box, 0, 0));
    scramble(&drawn, self->index);
    naive_write(&drawn, want, sent);
    OK(mcclGroupStart());
    if (self->index == root)
      OK(mcclTileMulticast(&drawn.tile, drawn.coordinates, everyone, self->ranks, self->comm,
                           NULL));
    OK(plain ? mcclRecv(buffer, drawn.count, drawn.type, root, self->comm, NULL)
             : mcclTileRecv(&into, drawn.coordinates, root, self->comm, NULL));
    OK(mcclGroupEnd());
    CHECK(plain ? memcmp(buffer, sent, bytes) == 0 : memcmp(memory, want, drawn.memory_bytes) == 0);
    free(sent);
    free(memory);
    free(want);
    free(buffer);
    free(drawn.memory);
  }
}

static void a_large_matrix_is_transposed_on_its_way(struct rank *self) {
  enum { ROWS = 700, COLUMNS = 1100 };
  int32_t *matrix = allocate(ROWS * COLUMNS, sizeof *matrix),
          *back = allocate(ROWS * COLUMNS, sizeof *back);
  for (int i = 0; i < ROWS * COLUMNS; i++) matrix[i] = i * self->ranks + self->index;
  const size_t shape[] = {COLUMNS, ROWS};
  const int64_t corner[] = {0, 0};
  mcclTile_t by_rows, by_columns;
  mcclStream_t stream;
  OK(mcclTileEncode(&by_rows, matrix, mcclInt32, 2, shape, NULL, shape, 0, 0));
  OK(mcclTileEncode(&by_columns, back, mcclInt32, 2, shape, (size_t[]){4 * ROWS, 4}, shape, 0, 0));
  int other = self->ranks - 1 - self->index;
  OK(mcclStreamCreate(&stream));
  OK(mcclTileRecv(&by_columns, corner, other, self->comm, stream));
  OK(mcclTileSend(&by_rows, corner, other, self->comm, NULL));
  OK(mcclStreamDestroy(stream));
  for (int i = 0; i < ROWS * COLUMNS; i++)
    CHECK_EQUAL(back[i % COLUMNS * ROWS + i / COLUMNS], i * self->ranks + other);
  free(matrix);
  free(back);
}

static void check_gather(struct rank *self, struct drawn_tensor drawn, int dimension,
                         bool in_place) {
  /* So that most boxes land inside, and the last may not. */
  drawn.count /= drawn.box[dimension];
  drawn.box[dimension] = drawn.shape[dimension] / (size_t)self->ranks + 1;
  drawn.count *= drawn.box[dimension];
  drawn.coordinates[dimension] = -(int64_t)random_below(2);
  char *memory = copy_of(drawn.memory, drawn.memory_bytes);
  for (size_t at = 0; at < drawn.memory_bytes; at++)
    memory[at] = (char)(memory[at] ^ (self->index * 37));
  char *want = copy_of(memory, drawn.memory_bytes), *own = NULL;
  struct drawn_tensor mine = drawn;
  for (int rank = 0; rank < self->ranks; rank++) {
    struct drawn_tensor shard = drawn;
    shard.coordinates[dimension] += rank * (int64_t)drawn.box[dimension];
    char *dense =
        in_place ? box_of_rank(&shard, rank) : random_bytes(drawn.count * drawn.element_bytes);
    naive_write(&shard, want, dense);
    if (rank == self->index) {
      mine = shard;
      own = dense;
    } else {
      free(dense);
    }
  }
  mcclTile_t whole, flat;
  OK(mcclTileEncode(&whole, memory, drawn.type, drawn.dimensions, drawn.shape, drawn.strides,
                    drawn.box, 0, 0));
  OK(mcclTileEncode(&flat, own, drawn.type, 1, &drawn.count, NULL, &drawn.count, 0, 0));
  OK(mcclTileAllGather(in_place ? &whole : &flat, in_place ? mine.coordinates : (int64_t[]){0},
                       &whole, drawn.coordinates, dimension, self->comm, NULL));
  CHECK(memcmp(memory, want, drawn.memory_bytes) == 0);
  free(memory);
  free(want);
  free(own);
}

static void boxes_are_gathered_along_any_dimension(struct rank *self) {
  for (int trial = 0; trial < TRIALS; trial++) {
    check_context("trial %d", trial);
    struct drawn_tensor drawn = draw_tensor(false);
    check_gather(self, drawn, (int)random_below(drawn.dimensions), trial % 2);
    free(drawn.memory);
  }
}

static void refused_arguments_leave_the_communicator_usable(struct rank *self) {
  float data[16] = {0};
  const int64_t at[] = {0};
  mcclComm_t comm = self->comm;
  mcclTile_t four, two, blank = {{0}};
  OK(mcclTileEncode(&four, data, mcclFloat32, 1, (size_t[]){16}, NULL, (size_t[]){4}, 0, 0));
  OK(mcclTileEncode(&two, data, mcclFloat32, 1, (size_t[]){16}, NULL, (size_t[]){2}, 0, 0));
  FAILS(mcclTileLoad(&blank, at, data, NULL, NULL), mcclInvalidArgument, "mcclTileEncode");
  FAILS(mcclTileLoad(&four, at, data + 3, NULL, NULL), mcclInvalidArgument, "overlap");
  FAILS(mcclTileStore(&four, at, NULL, NULL, NULL), mcclInvalidArgument, "buffer is NULL");
  FAILS(mcclTileSend(&four, NULL, 0, comm, NULL), mcclInvalidArgument, "coordinates");
  FAILS(mcclTileRecv(&four, at, 2, comm, NULL), mcclInvalidArgument, "peer is 2");
  FAILS(mcclTileMulticast(&four, at, (int[]){1, 1}, 2, comm, NULL), mcclInvalidArgument, "twice");
  FAILS(mcclTileAllGather(&four, at, &four, at, 1, comm, NULL), mcclInvalidArgument,
        "dimension is 1");
  FAILS(mcclTileAllGather(&four, at, &two, at, 0, comm, NULL), mcclInvalidArgument, "4 elements",
        "2 of float32");
  FAILS(mcclTileAllGather(&four, at, &four, at, 0, NULL, NULL), mcclInvalidArgument, "NULL");
  OK(mcclBarrier(comm, NULL));
}

static void a_gather_that_would_overwrite_its_own_box_is_refused(struct rank *self) {
  int rows[2][4] = {{0}, {self->index + 1, self->index + 1}};
  const int64_t top[] = {0, 0}, bottom[] = {0, 1};
  mcclTile_t tile;
  OK(mcclTileEncode(&tile, rows, mcclInt32, 2, (size_t[]){4, 2}, NULL, (size_t[]){2, 1}, 0, 0));
  const int64_t overlapping[] = {2 - 2 * self->index, -1, 1, 3};
  for (size_t i = 0; i < sizeof overlapping / sizeof *overlapping; i++)
    FAILS(mcclTileAllGather(&tile, (int64_t[]){overlapping[i], 0}, &tile, top, 0, self->comm, NULL),
          mcclInvalidArgument, "overlaps");
  OK(mcclTileAllGather(&tile, bottom, &tile, top, 0, self->comm, NULL));
  CHECK(memcmp(rows[0], (int[]){1, 1, 2, 2}, sizeof rows[0]) == 0);
}

#define SMALL_TILES "MCCL_TILE_BYTES=4k"

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_SHM(queued_copies_count_their_bytes_and_keep_their_arguments, .ranks = 1),
      ON_MIX(a_multicast_reaches_boxes_and_plain_buffers, .ranks = 3, .settings = SMALL_TILES),
      ON_SHM_AND_UDP(a_large_matrix_is_transposed_on_its_way, .ranks = 3),
      ON_SHM(boxes_are_gathered_along_any_dimension, .ranks = 1),
      ON_UDP(boxes_are_gathered_along_any_dimension, .ranks = 2),
      ON_SHM(boxes_are_gathered_along_any_dimension, .ranks = 3,
             .settings = "MCCL_ALGO=ring " SMALL_TILES),
      ON_MIX(boxes_are_gathered_along_any_dimension, .ranks = 5, .settings = SMALL_TILES),
      ON_SHM(boxes_are_gathered_along_any_dimension, .ranks = 15),
      ON_SHM(a_gather_that_would_overwrite_its_own_box_is_refused, .ranks = 2),
      ON_SHM(refused_arguments_leave_the_communicator_usable, .ranks = 2),
  };
  return RUN_TESTS(tests, argc, argv);
}
