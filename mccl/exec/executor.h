/* Runs one rank's plans over links, tile by tile, and never blocks.
 *
 * Each step has a cursor: the next tile it will handle. A step may run ahead of later rounds as far
 * as its links have room. Steps that share a link take turns, a chunk of tiles each, in an order
 * that both ends derive alike. A chunk is half a link's capacity, so fused steps cannot deadlock.
 *
 * It has no clock and no thread. One thread at a time may use it. */
#ifndef MCCL_EXEC_EXECUTOR_H
#define MCCL_EXEC_EXECUTOR_H

#include "mccl/exec/link_source.h"
#include "mccl/plan/tuning.h"

/* The state of the call that is running. */
struct execution {
  struct call *call;
  const struct plan *plan;
  size_t tile_elements;
  size_t form_bytes[FORM_COUNT]; /* of one element in a message */
  size_t tiles;                  /* in the longest step; shorter ones idle through the rest */
  int first_unfinished;
  bool is_short;         /* see step_run_short; it uses no cursors */
  bool by_round;         /* finish each round before the next, and tell the caller */
  bool streaming;        /* the output is too large for the cache */
  bool streams_to_peers; /* they are too far away to gain from this core's cache */
  bool uneven;
  bool lends_input, lends_output; /* links and peers may read large tiles where they lie */
  bool has_loans, has_holds;      /* peers do; links do */
  bool owes_greeting, heard_previous;
  int rounds_landed; /* if by_round; the caller may reset it */
  mcclResult_t result;
};

struct executor {
  struct execution run;
  struct topology topology;
  struct tuning tuning;
  size_t chunk_tiles;
  int next, previous; /* ranks on the ring */
  struct link_source link_source;
  struct link **links;                  /* by peer; NULL until a plan needs it */
  struct plan **plans[ALGORITHM_COUNT]; /* by root */
  size_t *cursors;                      /* by step */
  int cursor_capacity;
  struct reduce_source *sources; /* of the step at hand */
  char *scratch;                 /* a chunk of tiles */
  char *stage; /* one tile, for input that is converted, or a result about to be streamed */
};

/* The shape's arrays must outlive the executor. A zeroed executor may be freed. */
mcclResult_t executor_init(struct executor *executor, const struct topology *topology,
                           const struct tuning *tuning, struct link_source link_source);
void executor_free(struct executor *executor);

/* `call` must stay in place until it has finished. */
mcclResult_t executor_begin(struct executor *executor, struct call *call);

/* Whether the call that has just begun has a choice of ways. Unless told another, it lends. */
static inline bool executor_has_copy_modes(const struct executor *executor) {
  return !executor->run.is_short && executor->link_source.zero_copy_aborted &&
         executor->run.lends_output && !executor->run.call->codec;
}

void executor_set_copy_mode(struct executor *executor, enum copy_mode way);

/* Moves each step on by at most one tile, and sets `*moved` if any did. Returns mcclInProgress,
 * mcclSuccess once the call has finished, or an error after which the links are useless. */
mcclResult_t executor_advance(struct executor *executor, bool *moved);

/* For a call that will not be finished, before its buffers go back to the caller. */
void executor_abandon(struct executor *executor);

/* The peer that holds up the running call, or -1. */
int executor_awaited(const struct executor *executor);

#endif
