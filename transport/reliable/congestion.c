/* Measuring a path, and spacing its batches. */
#include <limits.h>
#include <stdlib.h>

#include "transport/reliable/congestion_parts.h"

enum {
  /* On a short path, data beyond this window only waits in the receiver's socket and falls out of
   * cache. With a longer round trip, the window may grow to what this rate needs. */
  CACHED_WINDOW_BYTES = 512 << 10,
  FASTEST_BYTES_PER_NS = 50,
  /* Start-up assumes up to this much more a round trip than it has measured. */
  HEAD_START_BYTES = 64 << 10,
  /* Smaller batches cost more in system calls than they gain in smoothness. */
  WORTHWHILE_BATCH_BYTES = 16 << 10,
  FULL_BATCH_BYTES = 64 << 10,
  /* A window holds at least this many batches. */
  WINDOW_BATCHES = 3,
  /* With fewer batches in flight to all peers, a rank's link falls idle while they answer. */
  BUSY_LINK_BATCHES = 4,
  /* Fewer batches than this say little about the delivery rate. */
  SAMPLE_BATCHES = 4,
};

/* A path is paced if its round trip is at least this long. */
#define PACED_ROUND_TRIP_NS NS_PER_MS
/* A paced path's batches take this long at its rate, or less if its round trip is short. */
#define PACED_BATCH_NS NS_PER_MS
/* A paced path may catch up by this much after a pause. After a late wake-up it may catch up by a
 * batch and a share of its round trip, up to the second limit. */
#define SHORTEST_BURST_NS (250 * NS_PER_US)
#define LONGEST_BURST_NS (2 * NS_PER_MS)
/* The minimum round trip is renewed this often, as in BBR. */
#define MIN_ROUND_TRIP_LIFE_NS (10 * NS_PER_S)

void congestion_init(struct congestion *congestion, bool may_incast) {
  *congestion = (struct congestion){.window_bytes = INITIAL_WINDOW_BYTES,
                                    .standing_queue_ns = SHALLOWEST_QUEUE_NS,
                                    .may_incast = may_incast};
  pacer_init(&congestion->pacer);
}

/* Returns a paced path's bandwidth. Start-up assumes more than has been measured, to save
 * round trips while a wrong guess loses little. */
static uint64_t bandwidth(const struct congestion *congestion) {
  uint64_t measured = congestion->delivery.bandwidth, base_rtt_ns = congestion->min_round_trip_ns;
  if (congestion->pacer.phase != PACER_STARTUP)
    return max_u64(measured, MIN_WINDOW_BYTES * NS_PER_S / base_rtt_ns + 1);
  return measured + min_u64(measured, HEAD_START_BYTES * NS_PER_S / base_rtt_ns) +
         INITIAL_WINDOW_BYTES * NS_PER_S / base_rtt_ns + 1;
}

uint64_t congestion_batch_bytes(const struct congestion *congestion) {
  uint64_t window = congestion->window_bytes, share = window / WINDOW_BATCHES;
  if (!congestion_is_paced(congestion))
    return max_u64(share, min_u64(window, WORTHWHILE_BATCH_BYTES));
  uint64_t rate = bandwidth(congestion);
  uint64_t bytes = max_u64(bytes_in(rate, PACED_BATCH_NS), WORTHWHILE_BATCH_BYTES);
  return min_u64(min_u64(bytes, share),
                 bytes_in(rate, max_u64(congestion->min_round_trip_ns / 8, PACED_BATCH_NS)));
}

uint64_t congestion_batch_ns(const struct congestion *congestion) {
  return min_u64(congestion_batch_bytes(congestion), FULL_BATCH_BYTES) * NS_PER_S /
         bandwidth(congestion);
}

/* Among enough peers, one batch to each keeps a rank's link busy. Among fewer, each pool must hold
 * that many batches by itself. A pair of ranks needs neither, since no third rank's data delays
 * their acknowledgements. */
uint64_t congestion_pooled_batch_bytes(const struct congestion *congestion, unsigned flows,
                                       uint64_t pooled_bytes, uint32_t peers) {
  uint64_t base_rtt_ns = congestion->min_round_trip_ns;
  if (!base_rtt_ns || base_rtt_ns >= PACED_ROUND_TRIP_NS) return 0;
  unsigned batches = congestion->may_incast && peers < BUSY_LINK_BATCHES ? BUSY_LINK_BATCHES : 1;
  return min_u64(min_u64(congestion->window_bytes * flows, FULL_BATCH_BYTES),
                 pooled_bytes / batches);
}

bool congestion_is_squeezed(const struct congestion *congestion) {
  return congestion->window_bytes <
         (is_cautious(congestion) ? FULL_BATCH_BYTES : WORTHWHILE_BATCH_BYTES);
}

bool congestion_is_paced(const struct congestion *congestion) {
  return congestion->min_round_trip_ns >= PACED_ROUND_TRIP_NS;
}

uint64_t congestion_limit_bytes(const struct congestion *congestion) {
  return congestion->window_bytes + congestion->probe_bytes;
}

bool congestion_is_idle(const struct congestion *congestion, uint64_t now_ns) {
  return now_ns > congestion->pacer.release_ns + SHORTEST_BURST_NS;
}

void congestion_on_sent(struct congestion *congestion, uint64_t bytes, bool after_pause,
                        uint64_t now_ns) {
  congestion->in_flight_bytes += bytes;
  congestion->round.peak_bytes = max_u64(congestion->round.peak_bytes, congestion->in_flight_bytes);
  struct pacer *pacer = &congestion->pacer;
  if (!congestion_is_paced(congestion)) {
    pacer->release_ns = now_ns;
    return;
  }
  uint64_t burst_ns =
      after_pause ? SHORTEST_BURST_NS
                  : min_u64(PACED_BATCH_NS + congestion->min_round_trip_ns / 16, LONGEST_BURST_NS);
  pacer->release_ns = max_u64(pacer->release_ns, saturating_sub(now_ns, burst_ns)) +
                      bytes * NS_PER_S / pacer_rate(pacer, bandwidth(congestion));
}

static void track_round_trip(struct congestion *congestion, uint64_t sample_ns, uint64_t now_ns) {
  if (!congestion->round_trip_ns) {
    congestion->round_trip_ns = congestion->min_round_trip_ns = sample_ns;
    congestion->recent_min_ns = sample_ns;
    congestion->recent_since_ns = now_ns;
  }
  congestion->round_trip_ns = (7 * congestion->round_trip_ns + sample_ns) / 8;
  congestion->min_round_trip_ns = min_u64(congestion->min_round_trip_ns, sample_ns);
  congestion->recent_min_ns = min_u64(congestion->recent_min_ns, sample_ns);
  if (now_ns < congestion->recent_since_ns + MIN_ROUND_TRIP_LIFE_NS) return;
  congestion->min_round_trip_ns = congestion->recent_min_ns;
  congestion->recent_min_ns = sample_ns;
  congestion->recent_since_ns = now_ns;
  congestion->deepest_queue_ns = congestion->yielding_rounds = 0;
}

/* Returns how far the one-way delay is above its minimum. The 16-bit timestamps wrap, so this takes
 * the possible value that is nearest to one of three guesses: that none, half or all of what the
 * round trip has gained since the last sample lies in this direction. */
static int64_t unwrap_rise_us(const struct congestion *congestion, struct delay_sample sample,
                              uint64_t both_ways_us) {
  enum { SLACK_US = 1000 };
  uint64_t gain_us = saturating_sub(both_ways_us, congestion->both_ways_us);
  int64_t rise_us = 0;
  int least_error_us = INT_MAX;
  for (uint64_t halves = 0; halves <= 2; halves++) {
    uint64_t guess_us =
        min_u64(congestion->queue_ns / NS_PER_US + gain_us * halves / 2, both_ways_us);
    int error_us = (int16_t)(uint16_t)(sample.one_way_us - congestion->min_one_way_us - guess_us);
    int64_t value_us = (int64_t)guess_us + error_us;
    bool is_possible = value_us >= -SLACK_US && value_us <= (int64_t)both_ways_us + SLACK_US;
    error_us = abs(error_us) + (is_possible ? 0 : UINT16_MAX);
    if (error_us >= least_error_us) continue;
    least_error_us = error_us;
    rise_us = value_us;
  }
  return rise_us;
}

/* Estimates the one-way queueing delay. The two clocks drift apart, so the estimate is capped by
 * the queueing delay of the round trip, which needs only one clock. */
static uint64_t measure_queue_ns(struct congestion *congestion, struct delay_sample sample) {
  uint64_t both_ways_us = (sample.round_trip_ns - congestion->min_round_trip_ns) / NS_PER_US;
  int64_t rise_us = unwrap_rise_us(congestion, sample, both_ways_us);
  congestion->both_ways_us = both_ways_us;
  uint64_t queue_us = rise_us < 0 ? 0 : min_u64(rise_us, both_ways_us);
  congestion->min_one_way_us = sample.one_way_us - queue_us;
  return queue_us * NS_PER_US;
}

void congestion_on_delay(struct congestion *congestion, struct delay_sample sample,
                         uint64_t now_ns) {
  sample.round_trip_ns = max_u64(sample.round_trip_ns, NS_PER_US);
  track_round_trip(congestion, sample.round_trip_ns, now_ns);
  uint64_t queue_ns = saturating_sub(measure_queue_ns(congestion, sample), sample.sending_ns);
  uint64_t change_ns =
      max_u64(queue_ns, congestion->queue_ns) - min_u64(queue_ns, congestion->queue_ns);
  congestion->jitter_ns = (15 * congestion->jitter_ns + change_ns) / 16;
  congestion->queue_ns = queue_ns;
  congestion->recent_queue_ns = (congestion->recent_queue_ns + queue_ns) / 2;
  struct round *round = &congestion->round;
  if (!round->samples++ || queue_ns < round->least_queue_ns) round->least_queue_ns = queue_ns;
  round->peak_queue_ns = max_u64(round->peak_queue_ns, congestion->recent_queue_ns);
  round->summed_queue_ns += queue_ns;
  round->marks += sample.congested;
}

void congestion_learn_from(struct congestion *congestion, const struct congestion *sibling) {
  if (is_cautious(sibling) && !congestion->step_bytes) {
    congestion->window_bytes = min_u64(congestion->window_bytes, sibling->window_bytes);
    congestion->cautious_rounds = sibling->cautious_rounds;
    congestion->step_bytes = 1;
  }
  if (!congestion_is_paced(congestion) || congestion_is_paced(sibling)) return;
  congestion->min_round_trip_ns = congestion->recent_min_ns = sibling->min_round_trip_ns;
  congestion->min_one_way_us = sibling->min_one_way_us;
}

void congestion_on_resolved(struct congestion *congestion, uint64_t bytes, uint32_t packets,
                            bool lost, bool batch_done) {
  congestion->in_flight_bytes -= bytes;
  congestion->resolved_packets += packets;
  congestion->resolved_batches += batch_done;
  if (!lost) {
    congestion->round.acknowledged_bytes += bytes;
    return;
  }
  congestion->lost_packets += packets;
  congestion->delivery.sample.lost_bytes += bytes;
  struct round *round = &congestion->round;
  round->lost = true;
  round->lost_bytes += bytes;
  round->queue_at_loss_ns = max_u64(round->queue_at_loss_ns, congestion->queue_ns);
}

/* A paced path gets its bandwidth-delay product, and as much again for acknowledgements that come
 * late. */
uint64_t congestion_largest_window(const struct congestion *congestion) {
  uint64_t base_rtt_ns = congestion->min_round_trip_ns;
  if (!congestion_is_paced(congestion))
    return max_u64(CACHED_WINDOW_BYTES, FASTEST_BYTES_PER_NS * base_rtt_ns);
  return bytes_in(bandwidth(congestion), base_rtt_ns + congestion->round_trip_ns + PACED_BATCH_NS) +
         INITIAL_WINDOW_BYTES;
}

bool congestion_is_starting(const struct congestion *congestion) {
  return congestion_is_paced(congestion) && congestion->pacer.phase == PACER_STARTUP;
}

/* Returns whether the path has delivered under four fifths of the rate that it was sent, by a
 * margin that neither jitter nor a few random losses explain. */
static bool shows_saturation(const struct congestion *congestion, struct rate_sample sample) {
  uint64_t arriving_ns =
      max_u64(saturating_sub(sample.arriving_ns, paced_noise_ns(congestion)), sample.sending_ns);
  double sent = (double)(sample.bytes + sample.lost_bytes);
  double delivered = (double)sample.bytes * (double)sample.sending_ns / (double)arriving_ns;
  return delivered < 0.8 * sent && sent - delivered > WORTHWHILE_BATCH_BYTES;
}

/* A few batches that catch up after a late start leave faster than the pacer's rate, but show
 * nothing about the path. */
static uint64_t highest_plausible_rate(const struct congestion *congestion) {
  enum pacer_phase phase = congestion->pacer.phase;
  if (!congestion_is_paced(congestion) || phase == PACER_STARTUP || phase == PACER_SETTLE)
    return UINT64_MAX;
  return bandwidth(congestion) + bandwidth(congestion) / 3;
}

void congestion_take_rate_sample(struct congestion *congestion) {
  struct delivery_rate *delivery = &congestion->delivery;
  struct rate_sample sample = delivery->sample;
  uint64_t shortest_ns = congestion_is_paced(congestion) ? 0 : PACED_BATCH_NS;
  if (sample.batches < SAMPLE_BATCHES || sample.sending_ns < shortest_ns) return;
  delivery_rate_close_sample(delivery, highest_plausible_rate(congestion));
  congestion->round.has_rate_sample = true;
  /* The short samples of start-up are noisy, so their highest is too high. */
  if (congestion->pacer.phase == PACER_SETTLE) delivery_rate_keep_latest(delivery);
  if (!congestion_is_starting(congestion)) return;
  if (shows_saturation(congestion, sample))
    pacer_end_startup(&congestion->pacer, delivery->bandwidth);
  congestion->window_bytes = congestion_largest_window(congestion);
}

/* Start-up does not wait for the end of a round, since the rate doubles in each. */
void congestion_on_delivery(struct congestion *congestion, struct delivery delivery) {
  struct delivery_rate *rate = &congestion->delivery;
  if (delivery_rate_is_interrupted(rate, delivery)) congestion_take_rate_sample(congestion);
  delivery_rate_on_delivery(rate, delivery);
  if (congestion_is_starting(congestion) &&
      rate->sample.sending_ns >= congestion->min_round_trip_ns / 4)
    congestion_take_rate_sample(congestion);
}
