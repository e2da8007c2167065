/* Congestion control for one path. The path owns this state.
 *
 * Once per round trip, the window shrinks if the round saw a long queueing delay, an ECN mark, or
 * loss together with queueing delay. Otherwise it grows. Loss without queueing is treated as random
 * unless it is heavy. Delay is measured one way and between the hosts' kernels, so that neither
 * traffic in the other direction nor a descheduled rank counts as congestion. */
#ifndef TRANSPORT_RELIABLE_CONGESTION_H
#define TRANSPORT_RELIABLE_CONGESTION_H

#include <stdbool.h>
#include <stdint.h>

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
  uint64_t step_bytes; /* the next increase; 0 in slow start */
  uint64_t release_ns; /* pacing delays the next batch until this time */

  uint64_t round_trip_ns, min_round_trip_ns; /* 0 until measured */
  uint16_t min_one_way_us;
  /* This replaces the minimum round trip periodically, because routes can change. */
  uint64_t recent_min_ns, recent_since_ns;

  struct round {
    /* The round ends when this packet, or a later one, has arrived. */
    uint64_t end_packet_number;
    uint64_t peak_bytes;
    uint64_t summed_queue_ns;
    uint32_t samples, marks;
    bool lost;
    bool stale; /* its packets were sent before the window last shrank */
  } round;

  /* These measure the loss rate. */
  uint32_t resolved_packets, resolved_batches, lost_packets;
};

void congestion_init(struct congestion *congestion);

/* Returns the most to send at once, so that acknowledgements come back before the window is
 * full. */
uint64_t congestion_batch_bytes(const struct congestion *congestion);

/* Returns the largest batch for one of `flows` paths that share a rail and pool their windows. On a
 * slow rail that is more than one window. Returns 0 if the round trip is unknown, or so long that
 * the path is paced. */
uint64_t congestion_pooled_batch_bytes(const struct congestion *congestion, unsigned flows);

/* Returns whether the window is too small for a batch that is worth its system call. */
bool congestion_window_is_small(const struct congestion *congestion);

/* Returns whether the round trip is long enough for batches to be spread over it. */
bool congestion_is_paced(const struct congestion *congestion);

void congestion_on_sent(struct congestion *congestion, uint64_t bytes, uint64_t now_ns);
void congestion_on_delay(struct congestion *congestion, struct delay_sample sample,
                         uint64_t now_ns);
/* Records packets that were acknowledged or lost. `batch_done` says that no packet of their batch
 * is still in flight. */
void congestion_on_resolved(struct congestion *congestion, uint64_t bytes, uint32_t packets,
                            bool lost, bool batch_done);
/* Call this after each acknowledgement. `delivered` is one past the highest packet number that has
 * arrived over this path. */
void congestion_on_progress(struct congestion *congestion, uint64_t delivered,
                            uint64_t next_packet_number);

#endif
