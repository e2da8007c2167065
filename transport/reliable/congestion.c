#include "transport/reliable/congestion.h"

#include "transport/os/clock.h"
#include "transport/reliable/bytes.h"

enum {
  INITIAL_WINDOW_BYTES = 32 << 10,
  MIN_WINDOW_BYTES = 3 << 10,
  /* On a short path, data beyond this window only waits in the receiver's socket and falls out of
   * cache. On a longer path, the window may grow to the bandwidth-delay product at this rate. */
  CACHED_WINDOW_BYTES = 512 << 10,
  FASTEST_BYTES_PER_NS = 50,
  STEP_BYTES = 1500,
  /* Smaller batches cost more in system calls than they gain in smoothness. */
  WORTHWHILE_BATCH_BYTES = 16 << 10,
  FULL_BATCH_BYTES = 64 << 10,
  /* A window is divided into this many batches. A connection can track only a few hundred. */
  FEWEST_BATCHES = 3,
  MOST_BATCHES = 32,
  /* Each path may queue this much beyond TARGET_NS. A slow path thus tolerates more delay than a
   * fast one, which evens out their rates. */
  OWN_QUEUE_BYTES = 12 << 10,
  /* Loss is heavy above one packet in HEAVY_LOSS, measured over at least LOSS_PACKETS packets and
   * LOSS_BATCHES batches. */
  HEAVY_LOSS = 8,
  LOSS_PACKETS = 192,
  LOSS_BATCHES = 32,
};

/* The target queueing delay is long enough to keep a link busy while a rank wakes up. A switch with
 * a smaller buffer drops packets before the delay gets this long. */
#define TARGET_NS (1400 * NS_PER_US)
/* A delay below this may be only the kernels' own work on a batch. */
#define NOISE_NS (350 * NS_PER_US)
/* A path is paced if its round trip is at least this long. */
#define PACED_ROUND_TRIP_NS NS_PER_MS
/* A paced path may catch up by this much after a late wake-up. Its batches take about
 * PACED_BATCH_NS at its rate. Larger bursts would build a queue that looks like congestion. */
#define BURST_NS (250 * NS_PER_US)
#define PACED_BATCH_NS (500 * NS_PER_US)
#define MIN_ROUND_TRIP_LIFE_NS (10 * NS_PER_S)

/* The window is multiplied by these factors when it shrinks. */
static const double LOSS_FACTOR = 0.7, DEEPEST_FACTOR = 0.6, LIGHTEST_MARK_FACTOR = 0.9;

void congestion_init(struct congestion *congestion) {
  *congestion = (struct congestion){.window_bytes = INITIAL_WINDOW_BYTES};
}

uint64_t congestion_batch_bytes(const struct congestion *congestion) {
  uint64_t window = congestion->window_bytes;
  uint64_t batches = congestion->min_round_trip_ns / PACED_BATCH_NS;
  batches = min_u64(max_u64(batches, FEWEST_BATCHES), MOST_BATCHES);
  return max_u64(window / batches, min_u64(window, WORTHWHILE_BATCH_BYTES));
}

uint64_t congestion_pooled_batch_bytes(const struct congestion *congestion, unsigned flows) {
  uint64_t base_rtt_ns = congestion->min_round_trip_ns;
  if (!base_rtt_ns || base_rtt_ns >= PACED_ROUND_TRIP_NS) return 0;
  return min_u64(congestion->window_bytes * flows, FULL_BATCH_BYTES);
}

bool congestion_window_is_small(const struct congestion *congestion) {
  return congestion->window_bytes < WORTHWHILE_BATCH_BYTES;
}

bool congestion_is_paced(const struct congestion *congestion) {
  return congestion->min_round_trip_ns >= PACED_ROUND_TRIP_NS;
}

void congestion_on_sent(struct congestion *congestion, uint64_t bytes, uint64_t now_ns) {
  congestion->in_flight_bytes += bytes;
  congestion->round.peak_bytes = max_u64(congestion->round.peak_bytes, congestion->in_flight_bytes);
  if (!congestion_is_paced(congestion)) return;
  uint64_t window = congestion->window_bytes;
  uint64_t paced_window = congestion->step_bytes ? window + window / 4 : 2 * window;
  congestion->release_ns = max_u64(congestion->release_ns, saturating_sub(now_ns, BURST_NS)) +
                           bytes * congestion->min_round_trip_ns / paced_window;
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
}

/* Estimates the one-way queueing delay. The two clocks drift apart, so the estimate is capped by
 * the queueing delay of the round trip, which needs only one clock. */
static uint64_t measure_queue_ns(struct congestion *congestion, struct delay_sample sample) {
  uint64_t both_ways_us = (sample.round_trip_ns - congestion->min_round_trip_ns) / NS_PER_US;
  int16_t rise_us = (int16_t)(uint16_t)(sample.one_way_us - congestion->min_one_way_us);
  /* The 16-bit timestamps wrap, so a longer delay can be measured only by the round trip. */
  if (both_ways_us > INT16_MAX) return both_ways_us * NS_PER_US;
  uint64_t queue_us = rise_us < 0 ? 0 : min_u64(rise_us, both_ways_us);
  congestion->min_one_way_us = sample.one_way_us - queue_us;
  return queue_us * NS_PER_US;
}

void congestion_on_delay(struct congestion *congestion, struct delay_sample sample,
                         uint64_t now_ns) {
  sample.round_trip_ns = max_u64(sample.round_trip_ns, NS_PER_US);
  track_round_trip(congestion, sample.round_trip_ns, now_ns);
  uint64_t queue_ns = saturating_sub(measure_queue_ns(congestion, sample), sample.sending_ns);
  struct round *round = &congestion->round;
  round->samples++;
  round->summed_queue_ns += queue_ns;
  round->marks += sample.congested;
}

void congestion_on_resolved(struct congestion *congestion, uint64_t bytes, uint32_t packets,
                            bool lost, bool batch_done) {
  congestion->in_flight_bytes -= bytes;
  congestion->resolved_packets += packets;
  congestion->resolved_batches += batch_done;
  congestion->lost_packets += lost ? packets : 0;
  congestion->round.lost |= lost;
}

/* Returns true as soon as the losses exceed the threshold for a whole sample. The counts restart
 * after that, or when the sample is complete. */
static bool decide_loss_is_heavy(struct congestion *congestion) {
  uint64_t resolved = congestion->resolved_packets;
  uint64_t needed =
      max_u64(LOSS_PACKETS, resolved * LOSS_BATCHES / max_u64(congestion->resolved_batches, 1));
  bool heavy = (uint64_t)congestion->lost_packets * HEAVY_LOSS > max_u64(needed, resolved);
  if (heavy || resolved >= needed)
    congestion->resolved_packets = congestion->resolved_batches = congestion->lost_packets = 0;
  return heavy;
}

/* Returns whether the loss rate is heavy so far, although the sample is not yet complete. */
static bool loss_looks_heavy(const struct congestion *congestion) {
  return (uint64_t)congestion->lost_packets * HEAVY_LOSS > congestion->resolved_packets;
}

static double smaller(double a, double b) { return a < b ? a : b; }

static uint64_t round_queue_ns(const struct round *round) {
  return round->summed_queue_ns / max_u64(round->samples, 1);
}

/* A job that starts behind another job's queue mistakes that queue for propagation delay, and would
 * add its own queue on top. So the target falls as the minimum round trip rises, down to a
 * floor. */
static uint64_t target_ns(const struct congestion *congestion) {
  uint64_t own_ns = OWN_QUEUE_BYTES * congestion->round_trip_ns / congestion->window_bytes;
  uint64_t base_rtt_ns = congestion->min_round_trip_ns;
  uint64_t floor_ns = max_u64(own_ns, NOISE_NS) / 2 + base_rtt_ns / 32;
  return max_u64(saturating_sub(TARGET_NS + own_ns, base_rtt_ns), floor_ns);
}

/* Returns 1 if the round saw no congestion. */
static double shrink_factor(struct congestion *congestion) {
  const struct round *round = &congestion->round;
  uint64_t queue_ns = round_queue_ns(round);
  double factor = 1;
  uint64_t over_ns = saturating_sub(queue_ns, target_ns(congestion));
  /* A path that sent no more than the minimum window did not cause the queue. */
  if (over_ns && round->peak_bytes > MIN_WINDOW_BYTES)
    factor -= (double)over_ns / (double)(congestion->min_round_trip_ns + queue_ns) / 2;
  if (round->marks)
    factor =
        smaller(factor, smaller(LIGHTEST_MARK_FACTOR, 1 - 0.3 * round->marks / round->samples));
  if (decide_loss_is_heavy(congestion) || (round->lost && queue_ns > NOISE_NS))
    factor = smaller(factor, LOSS_FACTOR);
  return factor < DEEPEST_FACTOR ? DEEPEST_FACTOR : factor;
}

static void grow(struct congestion *congestion) {
  uint64_t window = congestion->window_bytes, step = congestion->step_bytes;
  /* A window that was mostly unused is no evidence that the path can carry more. */
  if (congestion->round.peak_bytes < (step ? window / 2 : window / 4)) return;
  /* On a long path, one more doubling after a queue has begun would overshoot by a round trip. */
  if (!step && congestion_is_paced(congestion) && round_queue_ns(&congestion->round) > NOISE_NS)
    step = max_u64(window / 8, STEP_BYTES);
  uint64_t largest =
      max_u64(CACHED_WINDOW_BYTES, FASTEST_BYTES_PER_NS * congestion->min_round_trip_ns);
  congestion->window_bytes = min_u64(window + (step ? step : window), largest);
  if (!step) return;
  /* While there is no queue at all the link has spare capacity, so the increases get larger. */
  bool empty = round_queue_ns(&congestion->round) < NOISE_NS / 2;
  congestion->step_bytes =
      empty ? min_u64(step + step / 2, max_u64(window / 8, STEP_BYTES)) : STEP_BYTES;
}

void congestion_on_progress(struct congestion *congestion, uint64_t delivered,
                            uint64_t next_packet_number) {
  const struct round *round = &congestion->round;
  if (delivered <= round->end_packet_number || (!round->samples && !round->stale)) return;
  double factor = round->stale ? 1 : shrink_factor(congestion);
  if (factor < 1) {
    uint64_t used = min_u64(congestion->window_bytes, 2 * round->peak_bytes + INITIAL_WINDOW_BYTES);
    congestion->window_bytes = max_u64((uint64_t)((double)used * factor), MIN_WINDOW_BYTES);
    congestion->step_bytes = STEP_BYTES;
  } else if (round->stale) {
    congestion->resolved_packets = congestion->resolved_batches = congestion->lost_packets = 0;
  } else if (!loss_looks_heavy(congestion)) {
    grow(congestion);
  }
  congestion->round = (struct round){.end_packet_number = next_packet_number,
                                     .peak_bytes = congestion->in_flight_bytes,
                                     .stale = factor < 1};
}
