/* Sizes past 2^31 elements and 2^32 bytes.
 * Labels: alone large slow
 */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/support/bulk.h"
#include "tests/support/job.h"
#include "tests/support/usage.h"

#define LIBRARY_MIB 32

/* A prime, so that data that lands a whole number of tiles away is noticed. */
enum { PERIOD = 65521 };

static void need_memory(size_t bytes) {
  if ((size_t)sysconf(_SC_PHYS_PAGES) * (size_t)getpagesize() < 2 * bytes)
    job_skip("this machine has too little memory");
}

static uint8_t *map_bytes(size_t bytes) {
  uint8_t *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  CHECK(memory != MAP_FAILED);
  madvise(memory, bytes, MADV_HUGEPAGE);
  return memory;
}

static void more_than_2_to_the_31_elements_need_no_more_scratch(struct rank *self) {
  const size_t count = ((size_t)1 << 31) + 1;
  need_memory((size_t)self->ranks * count);
  uint8_t *values = map_bytes(count);
  for (size_t i = 0; i < PERIOD; i++) values[i] = (uint8_t)(i % 251 + (size_t)self->index);
  for (size_t i = PERIOD; i < count; i += PERIOD)
    memcpy(values + i, values, count - i < PERIOD ? count - i : PERIOD);

  double before = usage_resident_mib();
  OK(mcclAllReduce(values, values, count, mcclUint8, mcclSum, self->comm, NULL));
  CHECK_BELOW(usage_peak_resident_mib() - before, LIBRARY_MIB);

  size_t ranks = (size_t)self->ranks;
  for (size_t i = 0; i < PERIOD; i++)
    CHECK_EQUAL(values[i], (uint8_t)(i % 251 * ranks + ranks * (ranks - 1) / 2));
  CHECK(memcmp(values, values + PERIOD, count - PERIOD) == 0);
}

/* Only the pages of the blocks are ever touched. */
static void blocks_land_more_than_4_gib_into_a_buffer(struct rank *self) {
  const size_t count = 1000, stride = ((size_t)1 << 32) + 5;
  size_t counts[JOB_MAX_RANKS] = {0}, starts[JOB_MAX_RANKS] = {0};
  for (int rank = 0; rank < self->ranks; rank++) {
    counts[rank] = count * sizeof(uint32_t);
    starts[rank] = (size_t)rank * stride / 4 * 4;
  }
  uint8_t *all = mmap(NULL, (size_t)self->ranks * stride, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANON | MAP_NORESERVE, -1, 0);
  if (all == MAP_FAILED) job_skip("this machine does not overcommit memory");
  uint32_t *mine = pattern_create(count, (uint32_t)self->index);
  OK(mcclAllGatherv(mine, counts[0], all, counts, starts, mcclUint8, self->comm, NULL));
  for (int rank = 0; rank < self->ranks; rank++)
    pattern_check((uint32_t *)(all + starts[rank]), count, (uint32_t)rank);
  free(mine);
}

static void a_gather_of_smaller_pieces_passes_4_gib(struct rank *self) {
  const size_t count = ((size_t)1 << 30) / (size_t)self->ranks + KI;
  const size_t bytes = count * sizeof(uint32_t) * (size_t)self->ranks;
  need_memory(2 * bytes);
  uint32_t *values = (uint32_t *)map_bytes(self->index == 0 ? bytes : count * sizeof *values);
  pattern_fill(values, count, (uint32_t)self->index);
  OK(mcclGather(values, self->index == 0 ? values : NULL, count, mcclUint32, 0, self->comm, NULL));
  for (int rank = 0; rank < self->ranks && self->index == 0; rank++)
    pattern_check(values + (size_t)rank * count, count, (uint32_t)rank);
}

/* Rank 0's links to its neighbour and to the last rank each carry it all. */
static void a_link_carries_over_4_gib_in_small_pieces(struct rank *self) {
  const size_t count = 64 * KI;
  uint32_t *values = allocate(count, sizeof *values);
  for (uint32_t piece = 0; piece <= ((size_t)1 << 30) / count; piece++) {
    if (self->index == 0) pattern_fill(values, count, piece);
    OK(mcclBcast(values, count, mcclUint32, 0, self->comm, NULL));
    pattern_check(values, count, piece);
  }
  free(values);
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_SHM_AND_UDP(more_than_2_to_the_31_elements_need_no_more_scratch, .ranks = 2),
      ON_MIX(more_than_2_to_the_31_elements_need_no_more_scratch, .ranks = 3),
      ON_ALL_TRANSPORTS(blocks_land_more_than_4_gib_into_a_buffer, .ranks = 3),
      ON_MIX(a_gather_of_smaller_pieces_passes_4_gib, .ranks = 3),
      ON_SHM_AND_UDP(a_link_carries_over_4_gib_in_small_pieces, .ranks = 2),
  };
  return RUN_TESTS(tests, argc, argv);
}
