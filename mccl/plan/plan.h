/* A plan says what one rank does in a collective. It has no pointer, count, type or transport in
 * it.
 *
 * It is a list of rounds of independent steps. There is one kind of step: reduce an ordered list of
 * sources, and write the result to a list of sinks. An algorithm must finish if every rank takes
 * its steps one by one in the order written, over queues that hold two messages.
 *
 * A staged plan keeps its blocks in slots of scratch memory, so that one message can carry many.
 * Each of its steps does one of four things: it copies between a buffer and slots, reduces slots
 * into one block, sends slots to a peer, or receives slots from a peer. */
#ifndef MCCL_PLAN_PLAN_H
#define MCCL_PLAN_PLAN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Ranks in ascending order. */
struct rank_list {
  const int *ranks;
  int count;
};

/* Hosts are numbered in the order of their lowest ranks. */
struct topology {
  int rank, ranks, root;
  int owners; /* Only this many blocks of a buffer have data: the first ones. */
  int hosts;
  const int *host_of;    /* by rank */
  const int *by_host;    /* all ranks, host by host */
  const int *host_start; /* by host, and one more: where it starts in `by_host` */
  const int *position;   /* by rank: where it stands in `by_host` */
};

static inline struct rank_list topology_host(const struct topology *topology, int host) {
  int start = topology->host_start[host];
  return (struct rank_list){topology->by_host + start, topology->host_start[host + 1] - start};
}

/* Whether ranks share hosts, and there are several. */
static inline bool topology_has_two_levels(const struct topology *topology) {
  return topology->hosts > 1 && topology->hosts < topology->ranks;
}

/* The rank `distance` places along the ring; at most one turn in either direction. */
static inline int topology_neighbour(const struct topology *topology, int distance) {
  return (topology->rank + distance + topology->ranks) % topology->ranks;
}

/* Each rank starts at its successor, so that they do not all turn to the same peer at once. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `peer` is being declared */
#define for_each_peer(peer, topology)                                                              \
  for (int peer = topology_neighbour(topology, 1); (peer) != (topology)->rank;                     \
       (peer) = ((peer) + 1) % (topology)->ranks)
/* NOLINTEND(bugprone-macro-parentheses) */

enum place { PLACE_INPUT, PLACE_OUTPUT, PLACE_SCRATCH, PLACE_SLOT, PLACE_PEER };

/* How much of the reduction a value contains. That decides its type in a message. */
enum value_kind {
  VALUE_INPUT,   /* one rank's input */
  VALUE_PARTIAL, /* the reduction of some ranks' inputs, in the accumulator's type */
  VALUE_RESULT,
  VALUE_KIND_COUNT
};

/* A buffer has a block for each rank. This block number means the whole buffer. */
enum { WHOLE = -1 };

struct operand {
  uint8_t place; /* enum place */
  uint8_t kind;  /* enum value_kind; plan_build infers it, unless it has been set */
  int16_t index; /* a block, a slot or a peer */
  int16_t more;  /* in a staged plan, how many of the following blocks or slots it names too */
  int16_t after; /* the previous step to use this queue or scratch, in cyclic order */
};

static inline struct operand input(int block) {
  return (struct operand){.place = PLACE_INPUT, .index = (int16_t)block};
}

static inline struct operand output(int block) {
  return (struct operand){.place = PLACE_OUTPUT, .index = (int16_t)block};
}

/* Holds a partial value of this block of the input. One step may write it, and a later one read. */
static inline struct operand scratch(int block) {
  return (struct operand){.place = PLACE_SCRATCH, .kind = VALUE_PARTIAL, .index = (int16_t)block};
}

/* Each kind of value has slots of its own, numbered from 0. A slot holds one block. */
static inline struct operand slot(enum value_kind kind, int index) {
  return (struct operand){.place = PLACE_SLOT, .kind = (uint8_t)kind, .index = (int16_t)index};
}

/* Names `count` blocks or slots in a row, which is at least one. */
static inline struct operand run_of(struct operand first, int count) {
  first.more = (int16_t)(count - 1);
  return first;
}

static inline struct operand to(int peer) {
  return (struct operand){.place = PLACE_PEER, .index = (int16_t)peer};
}

static inline struct operand from(int peer) { return to(peer); }

static inline struct operand partial(struct operand operand) {
  operand.kind = VALUE_PARTIAL;
  return operand;
}

struct step {
  int round;
  int first; /* in the plan's operands: the sources, then the sinks */
  int source_count, sink_count;
  int blocks;            /* in a staged plan, how many it reads or receives */
  struct operand extent; /* the local block whose length is the step's */
  enum value_kind kind;  /* of what it writes */
  bool reduces;          /* false if it only copies */
};

struct plan {
  struct step *steps;
  struct operand *operands;
  int step_count, operand_count;
  int *peers; /* each rank that a step names, once */
  int peer_count;
  int most_sources;            /* of any step, counting each slot */
  int slots[VALUE_KIND_COUNT]; /* how many it needs */
  bool is_staged;
  bool uses_scratch;
  bool sends_to_next_first; /* a step sends to the next rank before anything can make it wait */

  /* Set by an algorithm that, in place, may overwrite an input block before a peer has read it. */
  bool overwrites_input_early;

  /* While it is being built. */
  int round, step_capacity, operand_capacity;
  bool out_of_memory;
};

typedef void (*algorithm_fn)(struct plan *plan, const struct topology *topology);

/* Leaves out the steps for blocks that have no data. Returns NULL if it runs out of memory. */
struct plan *plan_build(algorithm_fn algorithm, const struct topology *topology);
void plan_free(struct plan *plan);
/* The memory that it takes. */
size_t plan_bytes(const struct plan *plan);

/* Algorithms call these. A step is plan_step, then its sources, then its sinks. At least one of its
 * operands must be local. Slots that follow each other become one operand. */
void plan_step(struct plan *plan);
void plan_read(struct plan *plan, struct operand source);
void plan_write(struct plan *plan, struct operand sink);
void plan_copy(struct plan *plan, struct operand source, struct operand sink);
/* Later steps see what earlier rounds wrote, and may overwrite what they read. */
void plan_next_round(struct plan *plan);

#endif
