/* The data types and operators that can be benchmarked, under the names that nccl-tests uses. */
#ifndef MCCL_CLI_BENCH_ELEMENTS_H
#define MCCL_CLI_BENCH_ELEMENTS_H

#include <mccl.h>
#include <stdbool.h>

struct element_type {
  const char *name, *alias;
  mcclDataType_t id;
  int bytes;
  bool is_signed;
  int fraction_bits; /* 0 for an integer */
};

struct reduction {
  const char *name;
  mcclRedOp_t id;
  bool integers_only;
  bool scaled; /* a pre-multiplied sum */
};

/* Room for one element of any type. */
union element {
  uint8_t bits8;
  uint16_t bits16;
  uint32_t bits32;
  uint64_t bits64;
};

/* Each list ends with a NULL name. */
extern const struct element_type element_types[];
extern const struct reduction reductions[];

/* The bits of the nearest element to `value`, which is within the type's range. */
uint64_t element_encode(const struct element_type *type, double value);
/* The value of a floating-point element. Infinities and NaNs come out as numbers beyond the type's
 * range. */
double element_decode(const struct element_type *type, uint64_t bits);

void element_store(const struct element_type *type, void *buffer, size_t index, uint64_t bits);
uint64_t element_load(const struct element_type *type, const void *buffer, size_t index);

#endif
