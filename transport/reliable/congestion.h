/* Congestion control for one path. The path owns this state.
 *
 * It measures the delivery rate, the round trip and the queueing delay. A long path is paced by
 * that rate. A short one holds only a few batches, so its acknowledgements pace it.
 *
 * On both, a window bounds what is in flight. Once per round trip it shrinks if the round saw an
 * ECN mark, or loss behind a queue, and on a short path also a long queue. Otherwise it grows. Loss
 * without a queue is treated as random unless it is heavy. Delay is measured one way and between
 * the hosts' kernels, so that neither traffic in the other direction nor a descheduled rank counts
 * as congestion. */
#ifndef TRANSPORT_RELIABLE_CONGESTION_H
#define TRANSPORT_RELIABLE_CONGESTION_H

#include "transport/reliable/delivery_rate.h"
#include "transport/reliable/pacer.h"

struct delay_sample {
  uint64_t round_trip_ns;
  /* The two hosts' clocks differ, so only changes in this value have meaning. */
  uint16_t one_way_us;
  /* The sender itself may have caused this much of either delay. */
  uint64_t sending_ns;
  bool congested;
};

struct congestion {
  uint64_t window_bytes, in_flight_bytes;
  uint64_t step_bytes;  /* the next increase; 0 until the window first shrinks */
  uint64_t probe_bytes; /* what the current probe adds to the window */
  struct delivery_rate delivery;
  struct pacer pacer;

  uint64_t round_trip_ns, min_round_trip_ns; /* 0 until measured */
  uint16_t min_one_way_us;
  /* This replaces the minimum round trip periodically, because routes can change. */
  uint64_t recent_min_ns, recent_since_ns;
  uint64_t queue_ns;          /* by the latest sample */
  uint64_t recent_queue_ns;   /* by the last few */
  uint64_t both_ways_us;      /* the queues in the latest round trip */
  uint64_t deepest_queue_ns;  /* the longest mean of a round, since `recent_since_ns` */
  uint64_t standing_queue_ns; /* the mean of the rounds' shortest */
  uint64_t jitter_ns;         /* the mean difference between one sample and the next */

  struct round {
    /* The round ends when this packet, or a later one, has arrived. */
    uint64_t end_packet_number;
    uint64_t peak_bytes, acknowledged_bytes, lost_bytes;
    uint64_t summed_queue_ns, least_queue_ns;
    uint64_t peak_queue_ns;    /* the longest `recent_queue_ns` */
    uint64_t queue_at_loss_ns; /* the longest that was seen when a packet was lost */
    uint32_t samples, marks;
    uint64_t min_round_trip_ns; /* at its start */
    bool has_rate_sample, lost;
    bool stale; /* its packets were sent before the window last shrank */
  } round;
  /* This is the flight that the last round resolved. It is empty if no queue stood. */
  struct flight queued_flight;
  enum link_share share;    /* by the last probe that could tell */
  uint64_t tolerable_bytes; /* that a minor flow may lose without shrinking its window */
  bool may_incast;
  unsigned cautious_rounds;   /* that are left since a shallow queue overflowed */
  unsigned yielding_rounds;   /* for which a paced path would still yield to a long queue */
  unsigned heavy_loss_rounds; /* in a row */

  /* These measure the loss rate. */
  uint32_t resolved_packets, resolved_batches, lost_packets;
};

/* `may_incast` says that other ranks can send to the same peer. */
void congestion_init(struct congestion *congestion, bool may_incast);

/* Returns the most that may be in flight now. */
uint64_t congestion_limit_bytes(const struct congestion *congestion);

/* Returns the most to send at once, so that acknowledgements come back before the window is
 * full. */
uint64_t congestion_batch_bytes(const struct congestion *congestion);

/* Returns the largest batch for one of `flows` paths that share a rail, and pool their windows into
 * `pooled_bytes`. On a slow rail that is more than one window. The rank has `peers` in all. Returns
 * 0 if the round trip is unknown, or so long that the path is paced. */
uint64_t congestion_pooled_batch_bytes(const struct congestion *congestion, unsigned flows,
                                       uint64_t pooled_bytes, uint32_t peers);

/* Returns whether the window is too small for a batch that is worth its system call, or holds at
 * most one full batch and has lately overflowed a queue. */
bool congestion_is_squeezed(const struct congestion *congestion);

/* Returns whether the round trip is long enough for batches to be spread over it. */
bool congestion_is_paced(const struct congestion *congestion);

/* Returns whether a paced path is still looking for its bandwidth. */
bool congestion_is_starting(const struct congestion *congestion);

/* Returns whether the path could have sent another batch some time ago. */
bool congestion_is_idle(const struct congestion *congestion, uint64_t now_ns);

/* `after_pause` says that the path has been idle for lack of data. */
void congestion_on_sent(struct congestion *congestion, uint64_t bytes, bool after_pause,
                        uint64_t now_ns);
void congestion_on_delay(struct congestion *congestion, struct delay_sample sample,
                         uint64_t now_ns);
/* `sibling` is another flow of the rail. If that is too short to be paced, then so is this path,
 * whose samples must all have met a queue. If it has overflowed a shallow queue, this path's slow
 * start ends. */
void congestion_learn_from(struct congestion *congestion, const struct congestion *sibling);
/* Records packets that were acknowledged or lost. `batch_done` says that no packet of their batch
 * is still in flight. */
void congestion_on_resolved(struct congestion *congestion, uint64_t bytes, uint32_t packets,
                            bool lost, bool batch_done);
void congestion_on_delivery(struct congestion *congestion, struct delivery delivery);
/* Call this after each acknowledgement. `delivered` is one past the highest packet number that has
 * arrived over this path. */
void congestion_on_progress(struct congestion *congestion, uint64_t delivered,
                            uint64_t next_packet_number);

#endif
