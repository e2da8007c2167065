#include "mccl/plan/signature.h"

#include <inttypes.h>

#include "mccl/base/error.h"
#include "mccl/base/text.h"
#include "mccl/kernels/mx.h"
#include "mccl/kernels/types.h"

_Static_assert(sizeof(union signature) == sizeof(struct link_header), "it must fill the header");

enum { HAS_COUNT = 1, HAS_TYPE = 2, HAS_OPERATOR = 4, HAS_ROOT = 8, EVEN = HAS_COUNT | HAS_TYPE };

static const struct {
  const char *name;
  unsigned fields;
} collectives[COLLECTIVE_COUNT] = {
    [COLLECTIVE_NONE] = {"an unknown call", 0},
    [COLLECTIVE_ALL_REDUCE] = {"all_reduce", EVEN | HAS_OPERATOR},
    [COLLECTIVE_REDUCE] = {"reduce", EVEN | HAS_OPERATOR | HAS_ROOT},
    [COLLECTIVE_REDUCE_SCATTER] = {"reduce_scatter", EVEN | HAS_OPERATOR},
    [COLLECTIVE_BROADCAST] = {"broadcast", EVEN | HAS_ROOT},
    [COLLECTIVE_ALL_GATHER] = {"all_gather", EVEN},
    [COLLECTIVE_GATHER] = {"gather", EVEN | HAS_ROOT},
    [COLLECTIVE_SCATTER] = {"scatter", EVEN | HAS_ROOT},
    [COLLECTIVE_ALL_TO_ALL] = {"all_to_all", EVEN},
    [COLLECTIVE_BARRIER] = {"barrier", 0},
    [COLLECTIVE_ALL_GATHER_SIGNAL] = {"all_gather_signal", EVEN},
    [COLLECTIVE_SPLIT] = {"split", 0},
    [COLLECTIVE_REDUCE_SCATTER_V] = {"reduce_scatter_v", HAS_TYPE | HAS_OPERATOR},
    [COLLECTIVE_ALL_GATHER_V] = {"all_gather_v", HAS_TYPE},
    [COLLECTIVE_GATHER_V] = {"gather_v", HAS_TYPE | HAS_ROOT},
    [COLLECTIVE_SCATTER_V] = {"scatter_v", HAS_TYPE | HAS_ROOT},
    [COLLECTIVE_ALL_TO_ALL_V] = {"all_to_all_v", HAS_TYPE},
};

static enum collective known(enum collective collective) {
  return collective < COLLECTIVE_COUNT ? collective : COLLECTIVE_NONE;
}

const char *collective_name(enum collective collective) {
  return collectives[known(collective)].name;
}

bool collective_is_uneven(enum collective collective) {
  return (collectives[known(collective)].fields & EVEN) == HAS_TYPE;
}

struct signature_text signature_format(const union signature *signature) {
  unsigned fields = collectives[known(signature->collective)].fields;
  struct signature_text out = {""};
  TEXT_APPEND(out.text, "%s #%" PRIu32, collective_name(signature->collective),
              signature->sequence);
  if (!fields) return out;
  TEXT_APPEND(out.text, " (");
  if (fields & HAS_COUNT) TEXT_APPEND(out.text, "count %" PRIu64 ", ", signature->count);
  TEXT_APPEND(out.text, "%s", type_name(signature->type));
  if (fields & HAS_OPERATOR)
    TEXT_APPEND(out.text, ", %s",
                signature->op == OPERATOR_PRE_MUL_SUM ? "premulsum" : operator_name(signature->op));
  if (fields & HAS_ROOT) TEXT_APPEND(out.text, ", root %u", signature->root);
  const struct mx_format *wire = mx_format_find(signature->wire);
  if (wire) TEXT_APPEND(out.text, ", as %s", wire->name);
  TEXT_APPEND(out.text, ")");
  return out;
}

mcclResult_t signature_raise_mismatch(int rank, const union signature *mine, int peer,
                                      const union signature *theirs) {
  if (signature_same_call(mine, theirs) && collective_is_uneven(mine->collective))
    return error_raise(mcclInvalidUsage,
                       "rank %d sends %" PRIu64 " elements to rank %d, which expects %" PRIu64
                       ", in %s: make their counts agree",
                       peer, theirs->count, rank, mine->count, signature_format(mine).text);
  return error_raise(mcclInvalidUsage,
                     "rank %d called %s, but rank %d called %s: all ranks must make the same "
                     "calls in the same order",
                     peer, signature_format(theirs).text, rank, signature_format(mine).text);
}
