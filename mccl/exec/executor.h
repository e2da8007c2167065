/* Runs one rank's plans over links, tile by tile, and never blocks.
 *
 * Each step has a cursor: the next tile it will handle. A step may run ahead of later rounds as far
 * as its links have room. Steps that share a link take turns, a chunk of tiles each, in an order
 * that both ends derive alike. A chunk is half a link's capacity, so fused steps cannot deadlock.
 *
 * A staged plan has no tiles. It runs round by round, and a step's cursor counts bytes.
 *
 * It has no clock and no thread. One thread at a time may use it. */
#ifndef MCCL_EXEC_EXECUTOR_H
#define MCCL_EXEC_EXECUTOR_H

#include "mccl/exec/call.h"
#include "mccl/exec/link_source.h"
#include "mccl/exec/plan_cache.h"
#include "mccl/exec/ready_steps.h"
#include "mccl/exec/slice.h"

/* The state of the call that is running. */
struct execution {
  struct call *call;

  struct slice slice;
  const struct plan *plan;
  const struct short_call *short_call;  /* NULL unless the call is short; it then uses no cursors */
  size_t tile_elements;                 /* in a staged plan, those of a slot */
  size_t value_bytes[VALUE_KIND_COUNT]; /* of one element in a message */
  size_t tiles;          /* in the longest step; shorter ones idle through the rest */
  int first_unfinished;  /* the steps before it have finished */
  bool by_round;         /* finish each round before the next, and tell the caller */
  bool streaming;        /* the output is too large for the cache */
  bool streams_to_peers; /* peers are too far away to gain from this core's cache */
  bool uneven;
  /* large tiles may be sent straight from the caller's buffers */
  bool zero_copy_input, zero_copy_output;
  bool has_zero_copy_sends; /* a peer may still read the caller's buffers */
  bool has_no_copy_sends;   /* a link may still retransmit from the caller's buffers */
  /* Each rank compares its call with that of the previous rank on the ring, so that a mismatch is
   * found even between ranks whose plans exchange no data. */
  bool signature_unsent, previous_checked;
  int rounds_landed; /* rounds finished, if `by_round`; the caller may reset it */
  mcclResult_t result;
  struct link_waiter *blocked_on; /* set by step_try, if a link will say when to try again */
  size_t slot_bytes[VALUE_KIND_COUNT], first_slot[VALUE_KIND_COUNT]; /* in `scratch` */
};

struct executor {
  struct execution run;
  struct topology topology;
  struct tuning tuning;
  size_t chunk_tiles;
  /* Its owner may set this. Ordinary buffers that fit in a core's cache are then always copied. */
  bool copies_cached_buffers;
  int next, previous; /* ranks on the ring */
  struct link_source link_source;
  struct link **links;           /* by peer; NULL until a plan needs it */
  size_t *cursors;               /* by step */
  struct reduce_source *sources; /* of the current step */
  int cursor_capacity, source_capacity;
  /* These two are allocated when a call needs them, so that an idle communicator stays small. */
  char *scratch; /* a chunk of tiles, or the slots of a staged plan */
  char *staging; /* one tile, for input that is converted, or a result about to be streamed */
  size_t scratch_bytes;
  struct ready_steps ready;
  struct plan_cache plans;
};

/* The topology's arrays must outlive the executor. A zeroed executor may be freed. */
mcclResult_t executor_init(struct executor *executor, const struct topology *topology,
                           const struct tuning *tuning, struct link_source link_source);
void executor_free(struct executor *executor);
/* Frees `scratch` and `staging`. No call may be running. */
void executor_free_buffers(struct executor *executor);

/* `call` must stay in place until it has finished. If it has several slices, slice 0 begins first.
 * From then on the call is only read, so other threads may run the other slices. */
mcclResult_t executor_begin(struct executor *executor, struct call *call, struct slice slice);
/* Begins another slice of the call that `first` has just begun, in the same copy mode. */
mcclResult_t executor_begin_like(struct executor *executor, const struct executor *first,
                                 int index);

/* Whether the call that has just begun has a choice of copy modes. The default is zero-copy. */
static inline bool executor_has_copy_modes(const struct executor *executor) {
  return !executor->run.short_call && executor->link_source.zero_copy_aborted &&
         executor->run.zero_copy_output && !executor->run.call->codec;
}

void executor_set_copy_mode(struct executor *executor, enum copy_mode mode);

/* Moves each step on by at most one tile, and sets `*moved` if any did. Returns mcclInProgress,
 * mcclSuccess once the call has finished, or an error after which the links are useless. */
mcclResult_t executor_advance(struct executor *executor, bool *moved);

/* Returns a call that can be run again without the executor, or NULL. */
static inline const struct short_call *executor_find_repeatable(struct executor *executor,
                                                                const union signature *signature) {
  const struct recent_call *recent = plan_cache_entry(&executor->plans, signature);
  const struct short_call *known = recent_call_is(recent, signature) ? recent->short_call : NULL;
  return known && known->is_repeatable ? known : NULL;
}

/* A sender whose call failed may have reused its buffer while this rank read it. A call then stays
 * unfinished until the communicator reports that rank's failure. */
bool executor_may_finish(const struct executor *executor);

/* Call this for a call that will not be finished, before its buffers go back to the caller. */
void executor_abandon(struct executor *executor);

/* Returns the peer for which the running call waits, or -1. */
int executor_awaited(const struct executor *executor);

#endif
