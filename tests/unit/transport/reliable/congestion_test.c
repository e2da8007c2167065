/* Tests how the congestion window responds to each signal, one round trip at a time. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "transport/os/clock.h"
#include "transport/reliable/congestion.h"

enum { PACKET_BYTES = 1456, BATCHES = 4, BASE_US = 100, SETTLED_BYTES = 1 << 20 };

struct model {
  struct congestion congestion;
  uint64_t now_ns, packet_number;
  uint16_t clock_offset_us;
};

struct conditions {
  unsigned queue_us, reverse_queue_us, sending_us, loss_percent, drift_us;
};

/* Sends a whole window and processes its acknowledgement. */
static void play_round(struct model *model, struct conditions conditions) {
  struct congestion *congestion = &model->congestion;
  uint32_t packets = congestion->window_bytes / PACKET_BYTES / BATCHES + 1;
  uint32_t lost = packets * conditions.loss_percent / 100;
  unsigned forward_us = conditions.queue_us + conditions.sending_us;
  struct delay_sample sample = {
      .round_trip_ns = (BASE_US + forward_us + conditions.reverse_queue_us) * NS_PER_US,
      .one_way_us = (model->clock_offset_us += conditions.drift_us) + forward_us,
      .sending_ns = conditions.sending_us * NS_PER_US};
  congestion_on_sent(congestion, (uint64_t)BATCHES * packets * PACKET_BYTES, model->now_ns);
  model->now_ns += sample.round_trip_ns;
  for (int batch = 0; batch < BATCHES; batch++) {
    congestion_on_delay(congestion, sample, model->now_ns);
    if (lost) congestion_on_resolved(congestion, lost * PACKET_BYTES, lost, true, false);
    congestion_on_resolved(congestion, (packets - lost) * PACKET_BYTES, packets - lost, false,
                           true);
  }
  model->packet_number += BATCHES * packets;
  congestion_on_progress(congestion, model->packet_number, model->packet_number);
}

/* The window after these conditions, starting from a settled one on an empty path. */
static uint64_t window_after(int rounds, struct conditions conditions) {
  struct model model = {.clock_offset_us = UINT16_MAX - 200};
  congestion_init(&model.congestion);
  while (model.congestion.window_bytes < SETTLED_BYTES) play_round(&model, (struct conditions){0});
  for (int i = 0; i < rounds; i++) play_round(&model, conditions);
  return model.congestion.window_bytes;
}

static void a_queue_shrinks_the_window(void **state) {
  (void)state;
  assert_true(window_after(1, (struct conditions){.queue_us = 2000}) < SETTLED_BYTES);
  assert_true(window_after(1, (struct conditions){.queue_us = 400}) >= SETTLED_BYTES);
}

static void delay_from_elsewhere_is_not_congestion(void **state) {
  (void)state;
  assert_true(window_after(20, (struct conditions){.reverse_queue_us = 5000}) >= SETTLED_BYTES);
  assert_true(window_after(20, (struct conditions){.sending_us = 5000}) >= SETTLED_BYTES);
  assert_true(window_after(2000, (struct conditions){.drift_us = 50}) >= SETTLED_BYTES);
}

static void loss_counts_if_heavy_or_behind_a_queue(void **state) {
  (void)state;
  assert_true(window_after(100, (struct conditions){.loss_percent = 5}) >= SETTLED_BYTES);
  assert_true(window_after(100, (struct conditions){.loss_percent = 30}) < SETTLED_BYTES / 8);
  assert_true(window_after(1, (struct conditions){.loss_percent = 1, .queue_us = 400}) <
              SETTLED_BYTES);
}

static void a_short_path_keeps_its_window_within_the_cache(void **state) {
  (void)state;
  struct congestion congestion;
  congestion_init(&congestion);
  for (uint64_t round = 1; round < 20; round++) {
    uint64_t bytes = congestion.window_bytes;
    congestion_on_sent(&congestion, bytes, 0);
    congestion_on_delay(&congestion, (struct delay_sample){.round_trip_ns = 5 * NS_PER_US}, 0);
    congestion_on_resolved(&congestion, bytes, 1, false, true);
    congestion_on_progress(&congestion, round, round);
  }
  assert_int_equal(congestion.window_bytes, 512 << 10);
}

static void one_queue_shrinks_the_window_once(void **state) {
  (void)state;
  struct conditions queue = {.queue_us = 2000};
  assert_int_equal(window_after(2, queue), window_after(1, queue));
  assert_true(window_after(3, queue) < window_after(2, queue));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_queue_shrinks_the_window),
      cmocka_unit_test(delay_from_elsewhere_is_not_congestion),
      cmocka_unit_test(loss_counts_if_heavy_or_behind_a_queue),
      cmocka_unit_test(a_short_path_keeps_its_window_within_the_cache),
      cmocka_unit_test(one_queue_shrinks_the_window_once),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
