/* One path's congestion window.
 *
 * Once a round trip, the window shrinks if the round met a long queue, an ECN mark, or loss
 * together with a queue, and grows otherwise. Loss without a queue is taken for noise unless it is
 * heavy. Delay is measured one way and between the hosts' kernels, so that neither the traffic in
 * the other direction nor a rank that is not running counts as congestion. */
#ifndef TRANSPORT_RELIABLE_CONGESTION_H
#define TRANSPORT_RELIABLE_CONGESTION_H

#include <stdbool.h>
#include <stdint.h>

struct delay_sample {
  uint64_t round_trip_ns;
  uint16_t one_way_us; /* between two clocks, so only its changes mean anything */
  uint64_t sending_ns; /* how much of either the sender may have spent itself */
  bool congested;
};

struct congestion {
  uint64_t window_bytes, in_flight_bytes;
  uint64_t step_bytes; /* the next increase; 0 in slow start */
  uint64_t release_ns; /* pacing holds the next batch until then */

  uint64_t round_trip_ns, min_round_trip_ns; /* 0 until measured */
  uint16_t min_one_way_us;
  uint64_t recent_min_ns, recent_since_ns; /* the next least round trip, should routes change */

  struct round {
    uint64_t end_packet_number; /* it ends when this packet, or a later one, has arrived */
    uint64_t peak_bytes;
    uint64_t summed_queue_ns;
    uint32_t samples, marks;
    bool lost;
    bool stale; /* its packets left before the window last shrank */
  } round;

  uint32_t resolved_packets, resolved_batches, lost_packets; /* for the rate of loss */
};

void congestion_init(struct congestion *congestion);

/* The most to send at once, so that acknowledgements come back before the window is used up. */
uint64_t congestion_batch_bytes(const struct congestion *congestion);

/* The same for one of `lanes` paths that share a rail and take turns. On a slow rail it is more
 * than the window, and 0 where that would not do. */
uint64_t congestion_pooled_batch_bytes(const struct congestion *congestion, unsigned flows);

/* Whether the window is too small for a batch worth its system call. */
bool congestion_window_is_small(const struct congestion *congestion);

void congestion_on_sent(struct congestion *congestion, uint64_t bytes, uint64_t now_ns);
void congestion_on_delay(struct congestion *congestion, struct delay_sample sample,
                         uint64_t now_ns);
/* Packets have left the network. `batch_done` if they were the last of their batch. */
void congestion_on_resolved(struct congestion *congestion, uint64_t bytes, uint32_t packets,
                            bool lost, bool batch_done);
/* After each acknowledgement: `delivered` is one past the highest counter that arrived this way. */
void congestion_on_progress(struct congestion *congestion, uint64_t delivered,
                            uint64_t next_packet_number);

#endif
