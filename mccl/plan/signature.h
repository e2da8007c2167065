/* What ranks must agree on in a collective. It travels in the header of every message. */
#ifndef MCCL_PLAN_SIGNATURE_H
#define MCCL_PLAN_SIGNATURE_H

#include <mccl.h>

#include "transport/link.h"

/* These numbers are on the wire. */
enum collective {
  COLLECTIVE_NONE,
  COLLECTIVE_ALL_REDUCE,
  COLLECTIVE_REDUCE,
  COLLECTIVE_REDUCE_SCATTER,
  COLLECTIVE_BROADCAST,
  COLLECTIVE_ALL_GATHER,
  COLLECTIVE_GATHER,
  COLLECTIVE_SCATTER,
  COLLECTIVE_ALL_TO_ALL,
  COLLECTIVE_BARRIER,
  COLLECTIVE_ALL_GATHER_SIGNAL,
  COLLECTIVE_SPLIT,
  COLLECTIVE_REDUCE_SCATTER_V,
  COLLECTIVE_ALL_GATHER_V,
  COLLECTIVE_GATHER_V,
  COLLECTIVE_SCATTER_V,
  COLLECTIVE_ALL_TO_ALL_V,
  COLLECTIVE_COUNT
};

/* The operator code of every operator made by mcclRedOpCreatePreMulSum. */
enum { OPERATOR_PRE_MUL_SUM = 0x80 };

union signature {
  struct link_header header;
  struct {
    uint32_t sequence; /* the low bits of the call's number on its communicator */
    uint8_t collective, type, op;
    uint8_t wire; /* an MX format; 0: values travel as they are */
    uint16_t root;
    uint16_t signature_only; /* the message has no payload; ranks do not compare this field */
    uint32_t detail;         /* reserved: always 0, and compared */
    uint64_t count;          /* in an uneven collective, the length of the message's block */
  };
};

struct signature_text {
  char text[160];
};

/* As in "all_reduce". */
const char *collective_name(enum collective collective);
bool collective_is_uneven(enum collective collective);

/* Whether both are the same call, whatever their counts. */
static inline bool signature_same_call(const union signature *a, const union signature *b) {
  return a->header.words[0] == b->header.words[0] && a->root == b->root && a->detail == b->detail;
}

/* As in "reduce #7 (count 1024, float32, sum, root 0)". */
struct signature_text signature_format(const union signature *signature);

/* Raises the error for a peer whose signature is not this rank's. */
mcclResult_t signature_raise_mismatch(int rank, const union signature *mine, int peer,
                                      const union signature *theirs) __attribute__((cold));

#endif
