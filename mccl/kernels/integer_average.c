/* The exact mean of integers, truncated towards zero. */
#include "mccl/kernels/reduce_path.h"

#include <string.h>

typedef __int128 int128;

enum { BLOCK_ELEMENTS = 256 }; /* the sums stay in the first-level cache */

#define ADD_EACH(Type, sums, from, count)                                                          \
  for (size_t i = 0; i < (count); i++) {                                                           \
    Type value;                                                                                    \
    memcpy(&value, (from) + i * sizeof value, sizeof value);                                       \
    (sums)[i] += value;                                                                            \
  }

/* A double holds a sum of 32-bit values exactly, and the quotient never rounds across an integer.
 * Dividing doubles is used because it can be vectorized, while integer division cannot. */
#define DEFINE_AVERAGE(name, Input, Accumulator, Quotient)                                         \
  _Static_assert(sizeof(Accumulator) == REDUCE_AVERAGE_BYTES(sizeof(Input)), "as the tables say"); \
  static void average_block_##name(const struct reduce_job *job, size_t at, size_t count) {        \
    Accumulator sums[BLOCK_ELEMENTS];                                                              \
    memset(sums, 0, count * sizeof(Accumulator));                                                  \
    for (int source = 0; source < job->source_count; source++) {                                   \
      const char *data = job->sources[source].data;                                                \
      if (job->sources[source].is_accumulator) {                                                   \
        ADD_EACH(Accumulator, sums, data + at * sizeof(Accumulator), count)                        \
      } else {                                                                                     \
        ADD_EACH(Input, sums, data + at * sizeof(Input), count)                                    \
      }                                                                                            \
    }                                                                                              \
    if (job->partial) {                                                                            \
      memcpy((char *)job->result + at * sizeof(Accumulator), sums, count * sizeof(Accumulator));   \
      return;                                                                                      \
    }                                                                                              \
    Input means[BLOCK_ELEMENTS];                                                                   \
    for (size_t i = 0; i < count; i++) means[i] = (Input)((Quotient)sums[i] / job->ranks);         \
    memcpy((char *)job->result + at * sizeof(Input), means, count * sizeof(Input));                \
  }                                                                                                \
  void reduce_average_##name(const struct reduce_job *job) { by_blocks(job, average_block_##name); }

static void by_blocks(const struct reduce_job *job,
                      void (*block)(const struct reduce_job *job, size_t at, size_t count)) {
  uint64_t mode = cpu_enter_ieee_mode();
  for (size_t at = 0; at < job->count; at += BLOCK_ELEMENTS)
    block(job, at, job->count - at < BLOCK_ELEMENTS ? job->count - at : BLOCK_ELEMENTS);
  cpu_leave_ieee_mode(mode);
}

DEFINE_AVERAGE(int8, int8_t, int32_t, double)
DEFINE_AVERAGE(uint8, uint8_t, int32_t, double)
DEFINE_AVERAGE(int16, int16_t, int32_t, double)
DEFINE_AVERAGE(int32, int32_t, int64_t, double)
DEFINE_AVERAGE(uint32, uint32_t, int64_t, double)
DEFINE_AVERAGE(int64, int64_t, int128, int128)
DEFINE_AVERAGE(uint64, uint64_t, int128, int128)
