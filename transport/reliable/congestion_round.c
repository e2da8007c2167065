/* What congestion control decides at the end of each round trip. */
#include "transport/reliable/congestion_parts.h"

enum {
  STEP_BYTES = 1500, /* Behind a queue the window grows by one Ethernet frame a round. */
  /* For this many rounds after a shallow queue has overflowed, the window grows by a small
   * share. */
  CAUTIOUS_ROUNDS = 64,
  CAUTIOUS_SHARE = 64,
  /* A paced path stops yielding after this many rounds in a row with a long round trip. */
  YIELDING_ROUNDS = 16,
  /* Each path may queue this much beyond TARGET_NS. A slow path thus tolerates more delay than a
   * fast one, which evens out their rates. */
  OWN_QUEUE_BYTES = 12 << 10,
  /* A paced path has one flow, where a short one has four that send whole batches in turn. */
  PACED_OWN_QUEUE_BYTES = 72 << 10,
  /* Loss is heavy above one packet in HEAVY_LOSS, measured over at least LOSS_PACKETS packets and
   * LOSS_BATCHES batches. */
  HEAVY_LOSS = 8,
  LOSS_PACKETS = 192,
  LOSS_BATCHES = 32,
  /* A minor flow bears the loss of one byte in this many, on average. */
  TOLERABLE_LOSS = 50,
};

/* The target queueing delay is long enough to keep a link busy while a rank wakes up. A switch with
 * a smaller buffer drops packets before the delay gets this long. */
#define TARGET_NS (1400 * NS_PER_US)
/* Short paths that keep to the target do not make a round trip longer than this. */
#define LONGEST_YIELDING_NS (2 * TARGET_NS + NS_PER_MS)
/* A paced path does not slow down to drain a shorter queue than this. */
#define SLIGHT_QUEUE_NS NS_PER_MS
/* A rate sample lasts at least this long, except at start-up or if the data runs out. */
#define SHORTEST_SAMPLE_NS (4 * NS_PER_MS)

/* The window is multiplied by these factors when it shrinks. */
static const double LOSS_FACTOR = 0.7, DEEPEST_FACTOR = 0.6, LIGHTEST_MARK_FACTOR = 0.9;
/* A round in which every packet is marked costs this part of the window, as a loss does. */
static const double ALL_MARKED_DECREASE = 0.3;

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
  uint64_t own_bytes = congestion_is_paced(congestion) ? PACED_OWN_QUEUE_BYTES : OWN_QUEUE_BYTES;
  uint64_t own_ns = own_bytes * congestion->round_trip_ns / congestion->window_bytes;
  return max_u64(saturating_sub(TARGET_NS + own_ns, congestion->min_round_trip_ns),
                 max_u64(own_ns, NOISE_NS) / 2);
}

/* Loss may be heavy for one round because the receiver was descheduled, so a paced path waits for a
 * second. */
static bool loss_stays_heavy(struct congestion *congestion) {
  bool heavy = decide_loss_is_heavy(congestion);
  if (heavy)
    congestion->heavy_loss_rounds++;
  else if (!loss_looks_heavy(congestion))
    congestion->heavy_loss_rounds = 0;
  if (!heavy || !congestion_is_paced(congestion)) return heavy;
  if (congestion->heavy_loss_rounds < 2) return false;
  delivery_rate_keep_latest(&congestion->delivery);
  return true;
}

/* Returns whether a short path has lost a packet behind a queue that is too short to tell from
 * noise. That counts if the queue stands and has never been much longer, since it may then be full.
 * A sender that is alone has built such a queue itself, with one batch. */
static bool overflowed_shallow_queue(const struct congestion *congestion) {
  uint64_t deepest_ns = congestion->deepest_queue_ns;
  return congestion->may_incast && !congestion_is_paced(congestion) && deepest_ns <= NOISE_NS &&
         congestion->standing_queue_ns > SHALLOWEST_QUEUE_NS &&
         congestion->round.queue_at_loss_ns > max_u64(deepest_ns / 2, SHALLOWEST_QUEUE_NS);
}

/* A paced path's start-up ignores this, because it ends by the delivery rate. */
static bool overflowed_queue(const struct congestion *congestion) {
  const struct round *round = &congestion->round;
  if (congestion_is_paced(congestion))
    return round->lost &&
           round->queue_at_loss_ns > paced_noise_ns(congestion) + congestion_batch_ns(congestion) &&
           !congestion_is_starting(congestion);
  return round->lost && round_queue_ns(round) > NOISE_NS;
}

/* A full queue may keep dropping this flow's packets and none of a larger one's. So a minor flow
 * bears light loss, unless the larger flows may be those of its own job. */
static bool decide_loss_is_tolerable(struct congestion *congestion) {
  uint64_t lost_bytes = congestion->round.lost_bytes;
  if (congestion->share != SHARE_MINOR || congestion->may_incast ||
      lost_bytes > congestion->tolerable_bytes)
    return false;
  congestion->tolerable_bytes -= lost_bytes;
  return true;
}

/* Returns 1 if the round saw no congestion. */
static double shrink_factor(struct congestion *congestion) {
  const struct round *round = &congestion->round;
  double base_rtt_ns = (double)congestion->min_round_trip_ns, factor = 1;
  /* A paced path normally has no delay target, because it shares queues with TCP, which fills them.
   * A path that sent no more than the minimum window did not cause the queue. */
  if ((!congestion_is_paced(congestion) || congestion->yielding_rounds) &&
      round->peak_bytes > MIN_WINDOW_BYTES) {
    uint64_t queue_ns = round_queue_ns(round);
    factor -= (double)saturating_sub(queue_ns, target_ns(congestion)) /
              (base_rtt_ns + (double)queue_ns) / 2;
  }
  if (round->marks)
    factor = smaller(factor, smaller(LIGHTEST_MARK_FACTOR,
                                     1 - ALL_MARKED_DECREASE * round->marks / round->samples));
  /* Giving up more than the queue's share of the window would leave the link idle. */
  if (overflowed_queue(congestion) && !decide_loss_is_tolerable(congestion)) {
    double emptied = base_rtt_ns / (base_rtt_ns + (double)round->queue_at_loss_ns);
    factor = smaller(factor, emptied < LOSS_FACTOR ? LOSS_FACTOR : emptied);
  }
  if (overflowed_shallow_queue(congestion)) {
    factor = DEEPEST_FACTOR;
    congestion->cautious_rounds = CAUTIOUS_ROUNDS;
  }
  if (loss_stays_heavy(congestion)) factor = smaller(factor, LOSS_FACTOR);
  return factor < DEEPEST_FACTOR ? DEEPEST_FACTOR : factor;
}

static void shrink(struct congestion *congestion, double factor) {
  uint64_t peak = congestion->round.peak_bytes;
  uint64_t used = is_cautious(congestion) ? peak : 2 * peak + INITIAL_WINDOW_BYTES;
  if (congestion_is_paced(congestion)) {
    /* A round with little data says nothing about the window that the bandwidth needs. */
    used = max_u64(peak, bytes_in(congestion->delivery.bandwidth, congestion->round_trip_ns));
    pacer_end_startup(&congestion->pacer, congestion->delivery.bandwidth);
    congestion->share = SHARE_UNKNOWN;
  }
  used = min_u64(used, congestion->window_bytes);
  congestion->window_bytes = max_u64((uint64_t)((double)used * factor), MIN_WINDOW_BYTES);
  congestion->step_bytes = 1; /* `grow` raises it to the least step */
}

/* Returns the increase for a round in which there was a queue. */
static uint64_t least_step(const struct congestion *congestion) {
  uint64_t window = congestion->window_bytes;
  if (!congestion_is_paced(congestion))
    return is_cautious(congestion) ? min_u64(window / CAUTIOUS_SHARE, STEP_BYTES) : STEP_BYTES;
  /* CUBIC (RFC 9438) makes up for a loss in about as many seconds as the cube root of its window in
   * packets. A like pace keeps either from starving the other. */
  uint64_t seconds = 1;
  while (seconds * seconds * seconds * STEP_BYTES < window) seconds++;
  uint64_t step = bytes_in(window / 2 / seconds, congestion->round_trip_ns);
  return max_u64(step, min_u64(window / 8, STEP_BYTES));
}

static bool queue_stood(const struct congestion *congestion) {
  const struct round *round = &congestion->round;
  if (congestion_is_paced(congestion))
    return round->least_queue_ns >= paced_noise_ns(congestion) / 2 +
                                        max_u64(congestion_batch_ns(congestion), SLIGHT_QUEUE_NS);
  return round_queue_ns(round) >= (is_cautious(congestion) ? SHALLOWEST_QUEUE_NS : NOISE_NS / 2);
}

static void grow(struct congestion *congestion) {
  uint64_t window = congestion->window_bytes, step = congestion->step_bytes;
  if (!step && congestion_is_paced(congestion)) {
    congestion->window_bytes = congestion_largest_window(congestion);
    return;
  }
  /* A window that was mostly unused is no evidence that the path can carry more. */
  if (congestion->round.peak_bytes < (step ? window / 2 : window / 4)) return;
  if (step) {
    /* While there is no queue at all the link has spare capacity, so the increases get larger. */
    uint64_t least = least_step(congestion);
    uint64_t larger =
        congestion_is_paced(congestion) ? max_u64(2 * step, window / 32) : step + step / 2;
    step = queue_stood(congestion) ? least : max_u64(min_u64(larger, window / 8), least);
    congestion->step_bytes = step;
  }
  congestion->window_bytes =
      min_u64(window + (step ? step : min_u64(window, congestion->round.acknowledged_bytes)),
              congestion_largest_window(congestion));
}

/* A path whose round trip falls whenever it is quiet has started behind a queue, and may really be
 * short. It then keeps to the delay target, unless the queue's owner turns out not to. */
static void decide_yielding(struct congestion *congestion) {
  bool round_trip_fell =
      congestion->min_round_trip_ns + NOISE_NS < congestion->round.min_round_trip_ns;
  if (round_trip_fell && congestion->pacer.phase == PACER_PROBE_ROUND_TRIP)
    congestion->yielding_rounds = YIELDING_ROUNDS;
  else if (congestion->yielding_rounds)
    congestion->yielding_rounds = congestion->round_trip_ns > LONGEST_YIELDING_NS
                                      ? congestion->yielding_rounds - 1
                                      : YIELDING_ROUNDS;
}

static struct flight round_flight(const struct congestion *congestion, uint64_t queue_ns) {
  return (struct flight){.delivered_bytes = congestion->round.acknowledged_bytes,
                         .lost_bytes = congestion->round.lost_bytes,
                         .round_trip_ns = congestion->min_round_trip_ns + queue_ns};
}

/* Returns what this round's probe has shown behind a queue. Without a queue, a probe that has found
 * more bandwidth also counts as that of a minor flow. */
static enum link_share update_share(struct congestion *congestion) {
  const struct round *round = &congestion->round;
  congestion->tolerable_bytes =
      min_u64(congestion->tolerable_bytes + round->acknowledged_bytes / TOLERABLE_LOSS,
              congestion->window_bytes / 4);
  if (!congestion_is_paced(congestion) || congestion->pacer.phase != PACER_DRAIN)
    return SHARE_UNKNOWN;
  if (!congestion->queued_flight.delivered_bytes) {
    bool has_paid = pacer_probe_has_paid(&congestion->pacer, congestion->delivery.bandwidth);
    congestion->share = has_paid ? SHARE_MINOR : SHARE_UNKNOWN;
    return SHARE_UNKNOWN;
  }
  enum link_share measured =
      link_share_measure(congestion->queued_flight, round_flight(congestion, round->peak_queue_ns));
  if (measured != SHARE_UNKNOWN) congestion->share = measured;
  return measured;
}

/* Behind a queue the window sets the rate. A minor flow keeps what its probe had in flight, and a
 * major one goes back to what it had before. */
static void settle_window(struct congestion *congestion, enum link_share measured) {
  uint64_t window = congestion->window_bytes, batch = congestion_batch_bytes(congestion);
  if (measured == SHARE_MINOR) {
    uint64_t needed = bytes_in(congestion->delivery.bandwidth, congestion->round_trip_ns);
    window = max_u64(min_u64(window, needed), congestion->round.acknowledged_bytes + batch / 2);
  } else {
    struct flight before = congestion->queued_flight;
    uint64_t needed = bytes_in(congestion->pacer.base_bandwidth, before.round_trip_ns);
    window = min_u64(window, max_u64(needed, before.delivered_bytes) + batch);
  }
  congestion->window_bytes = window;
  congestion->step_bytes = 1;
}

static void update_pacer(struct congestion *congestion, enum link_share measured, bool has_shrunk) {
  const struct round *round = &congestion->round;
  struct pacer *pacer = &congestion->pacer;
  uint64_t base_rtt_ns = congestion->min_round_trip_ns;
  bool queued = queue_stood(congestion);
  bool lost_much = !round->stale && round->lost_bytes > round->acknowledged_bytes / 16;
  decide_yielding(congestion);
  pacer_on_round(
      pacer, (struct pacer_round){
                 .bandwidth = congestion->delivery.bandwidth,
                 .throughput = round->acknowledged_bytes * NS_PER_S / congestion->round_trip_ns,
                 .has_rate_sample = round->has_rate_sample,
                 .lost = round->lost,
                 .has_paid = measured == SHARE_UNKNOWN
                                 ? pacer_probe_has_paid(pacer, congestion->delivery.bandwidth)
                                 : measured == SHARE_MINOR,
                 .share = congestion->step_bytes ? congestion->share : SHARE_UNKNOWN,
                 .queued = queued,
                 .congested = has_shrunk || (!round->stale && overflowed_queue(congestion)),
                 .shallow = (has_shrunk || lost_much) && round->queue_at_loss_ns < base_rtt_ns / 4,
                 .is_near = base_rtt_ns < 3 * TARGET_NS});
  /* Behind a queue the window may be what limits the rate, so a probe raises that too. */
  bool raises_window = pacer->phase == PACER_PROBE && queued && !congestion->yielding_rounds;
  congestion->probe_bytes = raises_window ? pacer_probe_share(pacer, congestion->window_bytes) : 0;
  congestion->queued_flight =
      queued ? round_flight(congestion, congestion->recent_queue_ns) : (struct flight){0};
}

void congestion_on_progress(struct congestion *congestion, uint64_t delivered,
                            uint64_t next_packet_number) {
  const struct round *round = &congestion->round;
  if (delivered <= round->end_packet_number || (!round->samples && !round->stale)) return;
  if (congestion->delivery.sample.sending_ns >=
      max_u64(congestion->min_round_trip_ns / 2, SHORTEST_SAMPLE_NS))
    congestion_take_rate_sample(congestion);
  congestion->deepest_queue_ns = max_u64(congestion->deepest_queue_ns, round_queue_ns(round));
  if (round->samples)
    congestion->standing_queue_ns = (congestion->standing_queue_ns + round->least_queue_ns) / 2;
  enum link_share measured = update_share(congestion);
  double factor = round->stale ? 1 : shrink_factor(congestion);
  if (factor < 1)
    shrink(congestion, factor);
  else if (round->stale)
    congestion->resolved_packets = congestion->resolved_batches = congestion->lost_packets = 0;
  else if (measured != SHARE_UNKNOWN)
    settle_window(congestion, measured);
  else if (!loss_looks_heavy(congestion))
    grow(congestion);
  congestion->cautious_rounds -= is_cautious(congestion);
  if (congestion_is_paced(congestion))
    update_pacer(congestion, measured, factor < 1);
  else
    congestion->probe_bytes = 0;
  if (round->has_rate_sample) delivery_rate_next_period(&congestion->delivery);
  congestion->round = (struct round){.end_packet_number = next_packet_number,
                                     .peak_bytes = congestion->in_flight_bytes,
                                     .min_round_trip_ns = congestion->min_round_trip_ns,
                                     .stale = factor < 1};
}
