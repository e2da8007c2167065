/* A model of how long each algorithm takes: a price for each round, message and byte of its busiest
 * rank. It uses only integers, so that all ranks get the same answer. */
#ifndef MCCL_PLAN_COST_H
#define MCCL_PLAN_COST_H

#include "mccl/plan/algorithms/algorithms.h"

/* Wide enough for the largest buffer, times the ranks, times a price. */
typedef unsigned __int128 cost_t;

/* What one kind of link costs, in picoseconds. */
struct link_costs {
  uint32_t round_ps;       /* from a send to the peer's answer starting */
  uint32_t message_ps;     /* to send one, or to receive one */
  uint32_t byte_ps;        /* on a rank's core */
  uint32_t wire_byte_ps;   /* on the cable that a host's ranks share */
  uint32_t reduce_byte_ps; /* of the arithmetic that waiting for the link does not hide */
  uint32_t codec_byte_ps;  /* the same, in an MX format */
};

struct cost_model {
  struct link_costs near; /* within a host */
  struct link_costs far;  /* between any two ranks: the same, if there is one host */
  int widest_host;        /* its ranks */
};

/* `oversubscribed` says that on some host the ranks outnumber the cores. */
struct cost_model cost_model_for(const struct topology *topology, bool oversubscribed);

/* A call's sizes, as an algorithm would divide it. */
struct call_size {
  size_t bytes;         /* of its count */
  size_t partial_bytes; /* the same, in the accumulator's type */
  size_t block_bytes;
  size_t tile_bytes;
  int owners;
  bool is_quantized;
};

/* In picoseconds. The algorithm must be one of those that a call has a choice of. */
cost_t cost_of(const struct cost_model *model, const struct topology *topology,
               enum algorithm algorithm, const struct call_size *size);

#endif
