/* MCCL's arithmetic, one element at a time, sharing no code with the library. An element is held in
 * the low bits of a uint64_t. */
#ifndef TESTS_SUPPORT_REFERENCE_H
#define TESTS_SUPPORT_REFERENCE_H

#include <mccl.h>
#include <stdbool.h>

struct element_type {
  const char *name;
  mcclDataType_t id;
  int bytes;
  int exponent_bits; /* 0 for integers */
  bool is_signed;
};

enum { ELEMENT_TYPES = 13, OPERATORS = 8, ARITHMETIC_OPERATORS = 5 };
extern const struct element_type element_types[ELEMENT_TYPES];
/* The bitwise ones, which take only integers, come last. */
extern const mcclRedOp_t operators[OPERATORS];

const struct element_type *element_type_of(mcclDataType_t id);

uint64_t element_load(const struct element_type *type, const void *array, size_t index);
void element_store(const struct element_type *type, void *array, size_t index, uint64_t element);

/* Floats round to nearest, ties to even. Beyond the largest value, 8-bit floats saturate and the
 * others become infinite. */
uint64_t element_from(const struct element_type *type, double value);
double element_value(const struct element_type *type, uint64_t element);
/* The same bits, or both NaN. */
bool elements_match(const struct element_type *type, uint64_t a, uint64_t b);

struct reduction {
  const struct element_type *type;
  mcclRedOp_t op;
  int ranks;
  const int *hosts;        /* of each rank; NULL: all on one */
  const uint64_t *scalars; /* each rank's factor in a pre-multiplied sum, or NULL */
};

/* Folds one element from each rank: in rank order within a host, then over the hosts in the order
 * of their lowest ranks. */
uint64_t reference_reduce(const struct reduction *reduction, const uint64_t *elements);

#endif
