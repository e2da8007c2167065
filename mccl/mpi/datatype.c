#include "mccl/mpi/datatype.h"

#include <stdint.h>
#include <stdlib.h>

/* The commonest come first, since the search is linear. The MPI tells their sizes at the start. */
static struct predefined_type {
  MPI_Datatype type;
  enum scalar_kind kind;
  int bytes;
} predefined_types[] = {
#define ROW(type, kind)                                                                            \
  { type, SCALAR_##kind, 0 }
    ROW(MPI_DOUBLE, FLOAT),
    ROW(MPI_FLOAT, FLOAT),
    ROW(MPI_INT, SIGNED),
    ROW(MPI_BYTE, BYTE),
    ROW(MPI_CHAR, OTHER),
    ROW(MPI_LONG, SIGNED),
    ROW(MPI_LONG_LONG, SIGNED),
    ROW(MPI_DOUBLE_PRECISION, FLOAT),
    ROW(MPI_INTEGER, SIGNED),
    ROW(MPI_REAL, FLOAT),
    ROW(MPI_UNSIGNED, UNSIGNED),
    ROW(MPI_UNSIGNED_LONG, UNSIGNED),
    ROW(MPI_UNSIGNED_LONG_LONG, UNSIGNED),
    ROW(MPI_SHORT, SIGNED),
    ROW(MPI_UNSIGNED_SHORT, UNSIGNED),
    ROW(MPI_SIGNED_CHAR, SIGNED),
    ROW(MPI_UNSIGNED_CHAR, UNSIGNED),
    ROW(MPI_INT8_T, SIGNED),
    ROW(MPI_INT16_T, SIGNED),
    ROW(MPI_INT32_T, SIGNED),
    ROW(MPI_INT64_T, SIGNED),
    ROW(MPI_UINT8_T, UNSIGNED),
    ROW(MPI_UINT16_T, UNSIGNED),
    ROW(MPI_UINT32_T, UNSIGNED),
    ROW(MPI_UINT64_T, UNSIGNED),
    ROW(MPI_AINT, SIGNED),
    ROW(MPI_OFFSET, SIGNED),
    ROW(MPI_COUNT, SIGNED),
    ROW(MPI_C_BOOL, BOOLEAN),
    ROW(MPI_CXX_BOOL, BOOLEAN),
    ROW(MPI_LOGICAL, BOOLEAN),
    ROW(MPI_C_FLOAT_COMPLEX, COMPLEX),
    ROW(MPI_C_DOUBLE_COMPLEX, COMPLEX),
    ROW(MPI_CXX_FLOAT_COMPLEX, COMPLEX),
    ROW(MPI_CXX_DOUBLE_COMPLEX, COMPLEX),
    ROW(MPI_COMPLEX, COMPLEX),
    ROW(MPI_DOUBLE_COMPLEX, COMPLEX),
#ifdef MPI_REAL8 /* An MPI without Fortran may lack the types of a given size. */
    ROW(MPI_REAL4, FLOAT),
    ROW(MPI_REAL8, FLOAT),
    ROW(MPI_INTEGER1, SIGNED),
    ROW(MPI_INTEGER2, SIGNED),
    ROW(MPI_INTEGER4, SIGNED),
    ROW(MPI_INTEGER8, SIGNED),
    ROW(MPI_COMPLEX8, COMPLEX),
    ROW(MPI_COMPLEX16, COMPLEX),
#endif
#undef ROW
};
enum { PREDEFINED_COUNT = sizeof predefined_types / sizeof *predefined_types };

/* What only a walk through a derived type shows. It is kept as the type's attribute, in place of
 * the pointer, so that threads may store it at the same time and nobody has to free it. */
union structure {
  struct {
    uint8_t is_contiguous, scalar_kind, scalar_bytes;
  };
  void *attribute;
};
static int structure_key;

void datatype_start(void) {
  for (struct predefined_type *row = predefined_types; row < predefined_types + PREDEFINED_COUNT;
       row++)
    if (row->type != MPI_DATATYPE_NULL) PMPI_Type_size(row->type, &row->bytes);
  PMPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, MPI_TYPE_NULL_DELETE_FN, &structure_key, NULL);
}

void datatype_stop(void) { PMPI_Type_free_keyval(&structure_key); }

/* The arguments from which a derived type was made. */
struct contents {
  int combiner;
  MPI_Count integer_count, address_count, large_count, type_count;
  int *integers;
  MPI_Aint *addresses;
  MPI_Count *large;
  MPI_Datatype *types;
};

static struct contents read_envelope(MPI_Datatype type) {
  struct contents got = {0};
#if MPI_VERSION >= 4
  PMPI_Type_get_envelope_c(type, &got.integer_count, &got.address_count, &got.large_count,
                           &got.type_count, &got.combiner);
#else
  int integers, addresses, types;
  PMPI_Type_get_envelope(type, &integers, &addresses, &types, &got.combiner);
  got.integer_count = integers;
  got.address_count = addresses;
  got.type_count = types;
#endif
  return got;
}

/* Leaves no types in `got` if there is no memory for them. */
static void read_contents(MPI_Datatype type, struct contents *got) {
  got->integers = calloc((size_t)got->integer_count + 1, sizeof *got->integers);
  got->addresses = calloc((size_t)got->address_count + 1, sizeof *got->addresses);
  got->large = calloc((size_t)got->large_count + 1, sizeof *got->large);
  got->types = calloc((size_t)got->type_count, sizeof(MPI_Datatype));
  if (!got->integers || !got->addresses || !got->large || !got->types) {
    got->type_count = 0;
    return;
  }
#if MPI_VERSION >= 4
  PMPI_Type_get_contents_c(type, got->integer_count, got->address_count, got->large_count,
                           got->type_count, got->integers, got->addresses, got->large, got->types);
#else
  PMPI_Type_get_contents(type, (int)got->integer_count, (int)got->address_count,
                         (int)got->type_count, got->integers, got->addresses, got->types);
#endif
}

static void free_contents(struct contents *got) {
  for (MPI_Count i = 0; i < got->type_count; i++)
    if (read_envelope(got->types[i]).type_count > 0) PMPI_Type_free(&got->types[i]);
  free(got->integers);
  free(got->addresses);
  free(got->large);
  free(got->types);
}

/* Whether the parts of a type that fills its extent lie in order. Indexed types may permute them,
 * and a struct's members are checked one by one. */
static bool may_be_in_order(const struct contents *contents) {
  switch (contents->combiner) {
  case MPI_COMBINER_DUP:
  case MPI_COMBINER_RESIZED:
  case MPI_COMBINER_CONTIGUOUS:
  case MPI_COMBINER_VECTOR:
  case MPI_COMBINER_HVECTOR: return true;
  case MPI_COMBINER_STRUCT: return contents->large_count == 0;
  default: return false;
  }
}

// NOLINTNEXTLINE(misc-no-recursion): types nest, and the MPI itself walks them this way.
static union structure walk(MPI_Datatype type, const struct datatype *sizes) {
  MPI_Aint first, span;
  PMPI_Type_get_true_extent(type, &first, &span);
  union structure found = {.attribute = NULL};
  found.is_contiguous = first == 0 && (size_t)span == sizes->bytes && span == sizes->extent;
  struct contents contents = read_envelope(type);
  if (contents.type_count == 0) return found;

  read_contents(type, &contents);
  found.is_contiguous &= contents.type_count > 0 && may_be_in_order(&contents);
  MPI_Aint next_offset = 0;
  for (MPI_Count i = 0; i < contents.type_count; i++) {
    struct datatype part = {0};
    datatype_describe(contents.types[i], &part);
    found.is_contiguous &= part.is_contiguous;
    if (found.is_contiguous && contents.combiner == MPI_COMBINER_STRUCT) {
      found.is_contiguous = contents.addresses[i] == next_offset;
      next_offset += contents.integers[1 + i] * part.extent;
    }
    bool is_same = found.scalar_kind == part.scalar.kind && found.scalar_bytes == part.scalar.bytes;
    found.scalar_kind = i == 0 || is_same ? part.scalar.kind : SCALAR_OTHER;
    found.scalar_bytes = (uint8_t)part.scalar.bytes;
  }
  free_contents(&contents);
  return found;
}

// NOLINTNEXTLINE(misc-no-recursion)
__attribute__((noinline)) static bool describe_by_asking(MPI_Datatype type, struct datatype *out) {
  MPI_Count bytes;
  MPI_Aint lower_bound;
  if (PMPI_Type_size_x(type, &bytes) != MPI_SUCCESS || bytes < 0) return false;
  out->bytes = (size_t)bytes;
  PMPI_Type_get_extent(type, &lower_bound, &out->extent);
  union structure structure;
  int is_known;
  PMPI_Type_get_attr(type, structure_key, &structure.attribute, &is_known);
  if (!is_known) {
    structure = walk(type, out);
    PMPI_Type_set_attr(type, structure_key, structure.attribute);
  }
  out->is_contiguous = structure.is_contiguous;
  out->scalar = (struct scalar){structure.scalar_kind, structure.scalar_bytes};
  return true;
}

// NOLINTNEXTLINE(misc-no-recursion)
bool datatype_describe(MPI_Datatype type, struct datatype *out) {
  if (type == MPI_DATATYPE_NULL || !type) return false;
  for (const struct predefined_type *row = predefined_types;
       row < predefined_types + PREDEFINED_COUNT; row++) {
    if (row->type != type) continue;
    *out =
        (struct datatype){(size_t)row->bytes, row->bytes, true, {row->kind, (unsigned)row->bytes}};
    return true;
  }
  return describe_by_asking(type, out);
}
