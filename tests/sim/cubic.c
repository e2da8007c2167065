#include "tests/sim/cubic.h"

#include "mccl/sim/dice.h"
#include "transport/os/clock.h"
#include "transport/reliable/bytes.h"

enum { PAYLOAD_BYTES = 1448, SEGMENT_BYTES = 1472, INITIAL_WINDOW = 10, WINDOW_BATCHES = 16 };

static const double BETA = 0.7, SCALE = 0.4;

struct batch {
  struct cubic *cubic;
  unsigned segments;
  uint64_t sent_ns;
  bool lost;
};

static void fill_window(void *subject);

static double cube(double value) { return value * value * value; }

static void on_loss(struct cubic *cubic, uint64_t now_ns) {
  bool is_losing_ground = cubic->window < cubic->window_before_loss;
  cubic->window_before_loss = cubic->window * (is_losing_ground ? (1 + BETA) / 2 : 1);
  cubic->window = cubic->reno_window = cubic->window * BETA > 2 ? cubic->window * BETA : 2;
  cubic->lost_ns = now_ns;
  for (cubic->plateau_s = 0;
       cubic->window + SCALE * cube(cubic->plateau_s) < cubic->window_before_loss;)
    cubic->plateau_s += 0.01;
}

static void on_acknowledged(struct cubic *cubic, uint64_t now_ns) {
  if (!cubic->lost_ns) {
    cubic->window++;
    return;
  }
  double since_s = (double)(now_ns - cubic->lost_ns) / NS_PER_S;
  double target = cubic->window_before_loss + SCALE * cube(since_s - cubic->plateau_s);
  cubic->reno_window += 3 * (1 - BETA) / (1 + BETA) / cubic->window;
  if (target > 1.5 * cubic->window) target = 1.5 * cubic->window;
  if (target > cubic->window) cubic->window += (target - cubic->window) / cubic->window;
  if (cubic->reno_window > cubic->window) cubic->window = cubic->reno_window;
}

static void learn_fate(void *subject) {
  struct batch *batch = subject;
  struct cubic *cubic = batch->cubic;
  uint64_t now_ns = cubic->wire->events->now_ns;
  cubic->in_flight -= batch->segments;
  if (!batch->lost) cubic->delivered_bytes += (uint64_t)batch->segments * PAYLOAD_BYTES;
  /* The window changes again only for segments that were sent after it last shrank. */
  for (unsigned i = 0; i < batch->segments && batch->sent_ns >= cubic->lost_ns; i++)
    (batch->lost ? on_loss : on_acknowledged)(cubic, now_ns);
  free(batch);
  fill_window(cubic);
}

static void reach_switch(void *subject) {
  struct batch *batch = subject;
  struct wire *wire = batch->cubic->wire;
  uint64_t passed_ns;
  batch->lost = !wire_queue_foreign(wire, batch->cubic->plan.host,
                                    (size_t)batch->segments * SEGMENT_BYTES, &passed_ns);
  /* A flow with exact timing would always find the gap that its own last batch has left. */
  const struct rail *rail = &wire->topology.rails[0];
  uint64_t late_ns = draw_below(&batch->cubic->random,
                                UINT64_C(8000) * batch->segments * SEGMENT_BYTES / rail->mbit + 1);
  events_add(wire->events, passed_ns + 2 * rail->latency_ns + late_ns, learn_fate, batch);
}

/* The sender's cable is twice as fast as the receiver's. */
static void fill_window(void *subject) {
  struct cubic *cubic = subject;
  struct events *events = cubic->wire->events;
  unsigned segments =
      max_u64(min_u64(cubic->plan.batch_segments, (uint64_t)cubic->window / WINDOW_BATCHES), 1);
  for (; events->now_ns < cubic->plan.end_ns && cubic->in_flight + segments - 1 < cubic->window;
       cubic->in_flight += segments) {
    struct batch *batch = allocate(1, sizeof *batch);
    *batch = (struct batch){.cubic = cubic, .segments = segments, .sent_ns = events->now_ns};
    cubic->uplink_free_ns =
        max_u64(cubic->uplink_free_ns, events->now_ns) +
        UINT64_C(4000) * segments * SEGMENT_BYTES / cubic->wire->topology.rails[0].mbit;
    events_add(events, cubic->uplink_free_ns, reach_switch, batch);
  }
}

void cubic_start(struct cubic *cubic, struct wire *wire, struct cubic_plan plan, uint64_t seed) {
  *cubic = (struct cubic){.wire = wire, .plan = plan, .window = INITIAL_WINDOW, .random = seed};
  if (plan.end_ns) events_add(wire->events, plan.start_ns, fill_window, cubic);
}
