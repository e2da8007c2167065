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
  congestion_on_sent(congestion, (uint64_t)BATCHES * packets * PACKET_BYTES, false, model->now_ns);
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
  congestion_init(&model.congestion, true);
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

static void a_long_queue_on_the_way_back_is_not_congestion(void **state) {
  (void)state;
  assert_true(window_after(20, (struct conditions){.reverse_queue_us = 80000}) >= SETTLED_BYTES);
}

static void a_queue_is_followed_beyond_the_range_of_the_timestamps(void **state) {
  (void)state;
  struct model model = {0};
  congestion_init(&model.congestion, false);
  for (unsigned queue_us = 0; queue_us <= 200000; queue_us += 10000) {
    play_round(&model, (struct conditions){.queue_us = queue_us, .reverse_queue_us = queue_us / 2});
    assert_int_equal(model.congestion.queue_ns, queue_us * NS_PER_US);
  }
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
  congestion_init(&congestion, true);
  for (uint64_t round = 1; round < 20; round++) {
    uint64_t bytes = congestion.window_bytes;
    congestion_on_sent(&congestion, bytes, false, 0);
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

static bool keeps_yielding(unsigned base_us, unsigned queue_us) {
  struct model model = {0};
  congestion_init(&model.congestion, false);
  play_round(&model, (struct conditions){.reverse_queue_us = base_us});
  model.congestion.yielding_rounds = 16;
  for (int i = 0; i < 20; i++)
    play_round(&model, (struct conditions){.queue_us = queue_us, .reverse_queue_us = base_us});
  return model.congestion.yielding_rounds > 0;
}

static void a_paced_path_yields_only_to_a_queue_that_short_paths_could_keep(void **state) {
  (void)state;
  assert_true(keeps_yielding(1100, 1400));
  assert_false(keeps_yielding(3500, 1400));
}

/* Returns the estimate for queues that fill while the flow sends nothing. */
static uint64_t queue_ms_after_pause(uint64_t forward_ms, uint64_t backward_ms) {
  struct congestion congestion;
  congestion_init(&congestion, false);
  for (uint64_t i = 0; i < 40; i++) {
    uint64_t forward_us = i < 20 ? 0 : 1000 * forward_ms;
    uint64_t backward_us = i < 20 ? 0 : 1000 * backward_ms;
    struct delay_sample sample = {.round_trip_ns = (20000 + forward_us + backward_us) * NS_PER_US,
                                  .one_way_us = (uint16_t)(10000 + forward_us)};
    congestion_on_delay(&congestion, sample, NS_PER_S + i * NS_PER_MS);
  }
  return congestion.queue_ns / NS_PER_MS;
}

static void a_long_queue_that_appears_at_once_is_seen(void **state) {
  (void)state;
  for (uint64_t ms = 20; ms <= 200; ms += 20) {
    assert_int_equal(queue_ms_after_pause(ms, 0), ms);
    assert_int_equal(queue_ms_after_pause(ms, ms), ms);
    assert_int_equal(queue_ms_after_pause(0, ms), 0);
  }
  assert_int_equal(queue_ms_after_pause(20, 60), 20);
  assert_int_equal(queue_ms_after_pause(10, 60), 10);
  assert_int_equal(queue_ms_after_pause(60, 20), 60);
}

/* The batch of one of four flows with equal windows, in a job of so many ranks. */
static uint64_t pooled_batch(uint32_t ranks, uint64_t window_bytes, uint64_t round_trip_us) {
  enum { FLOWS = 4 };
  struct congestion congestion;
  congestion_init(&congestion, ranks > 2);
  congestion.window_bytes = window_bytes;
  congestion.min_round_trip_ns = round_trip_us * NS_PER_US;
  return congestion_pooled_batch_bytes(&congestion, FLOWS, FLOWS * window_bytes, ranks - 1);
}

static void a_rank_with_several_peers_has_room_for_four_pooled_batches(void **state) {
  (void)state;
  enum { SMALL_BYTES = 10 << 10, FULL_BYTES = 64 << 10 };
  for (uint32_t ranks = 3; ranks <= 64; ranks++) {
    uint64_t in_all_pools = (uint64_t)(ranks - 1) * 4 * SMALL_BYTES;
    assert_true(in_all_pools / pooled_batch(ranks, SMALL_BYTES, BASE_US) >= 4);
    assert_int_equal(pooled_batch(ranks, FULL_BYTES, BASE_US), FULL_BYTES);
  }
  assert_int_equal(pooled_batch(2, SMALL_BYTES, BASE_US), 4 * SMALL_BYTES);
  assert_int_equal(pooled_batch(4, SMALL_BYTES, BASE_US), SMALL_BYTES);
  assert_int_equal(pooled_batch(5, SMALL_BYTES, BASE_US), 4 * SMALL_BYTES);
  assert_int_equal(pooled_batch(2, SMALL_BYTES, 0), 0);
  assert_int_equal(pooled_batch(2, SMALL_BYTES, 5000), 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_long_queue_that_appears_at_once_is_seen),
      cmocka_unit_test(a_queue_shrinks_the_window),
      cmocka_unit_test(delay_from_elsewhere_is_not_congestion),
      cmocka_unit_test(a_long_queue_on_the_way_back_is_not_congestion),
      cmocka_unit_test(a_queue_is_followed_beyond_the_range_of_the_timestamps),
      cmocka_unit_test(loss_counts_if_heavy_or_behind_a_queue),
      cmocka_unit_test(a_short_path_keeps_its_window_within_the_cache),
      cmocka_unit_test(one_queue_shrinks_the_window_once),
      cmocka_unit_test(a_rank_with_several_peers_has_room_for_four_pooled_batches),
      cmocka_unit_test(a_paced_path_yields_only_to_a_queue_that_short_paths_could_keep),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
