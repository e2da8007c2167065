/* The reliable protocol, one fault at a time. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "tests/unit/transport/pair.h"
#include "transport/net/network_paths.h"
#include "transport/reliable/connection_parts.h"

static void exchange(struct pair *pair, uint64_t messages) {
  for (int from = 0; from < 2; from++)
    for (enum link_channel channel = 0; channel < CHANNEL_COUNT; channel++)
      pair_plan(pair, from, channel, messages);
  pair_finish(pair);
}

static struct network_counters counters(const struct pair *pair, int rank) {
  return network_read_counters(pair->networks[rank]);
}

static void small_exchanges_cost_one_packet_each(void **state) {
  (void)state;
  struct pair pair = {.traffic = {{{.fixed_bytes = 8}}, {{.fixed_bytes = 8}}}};
  pair_open(&pair, 1, PROTOCOL_DEFAULTS);
  pair_wait(&pair, NS_PER_MS);
  uint64_t before = counters(&pair, 0).packets_sent;
  for (int i = 0; i < 1000; i++)
    for (int rank = 0; rank < 2; rank++) {
      pair_plan(&pair, rank, CHANNEL_COLLECTIVE, 1);
      pair_step(&pair, rank);
    }
  assert_int_equal(pair.traffic[1][CHANNEL_COLLECTIVE].received, 1000);
  assert_int_equal(counters(&pair, 0).packets_sent - before, 1000);
  pair_close(&pair);
}

static void a_sleeper_keeps_its_acknowledgement_until_the_deadline(void **state) {
  (void)state;
  struct pair pair = {.traffic = {{{.fixed_bytes = 8}}, {{.fixed_bytes = 8}}}};
  pair_open(&pair, 1, PROTOCOL_DEFAULTS);
  pair_wait(&pair, NS_PER_MS);
  pair_plan(&pair, 0, CHANNEL_COLLECTIVE, 1);
  uint64_t before = counters(&pair, 1).packets_sent;
  for (int rank = 0; rank < 2; rank++) pair_step(&pair, rank);
  assert_int_equal(pair.traffic[1][CHANNEL_COLLECTIVE].received, 1);

  struct pollfd fds[TRANSPORT_MAX_DESCRIPTORS];
  uint64_t deadline_ns;
  net_prepare_sleep(pair.networks[1], fds, &deadline_ns);
  assert_int_equal(counters(&pair, 1).packets_sent, before);
  assert_in_range(deadline_ns - pair.now_ns, 1, 250 * NS_PER_US);
  transport_send_delayed(network_transport(pair.networks[1]));
  assert_int_equal(counters(&pair, 1).packets_sent, before + 1);
  assert_true(net_is_settled(pair.networks[1]));
  pair_close(&pair);
}

static void only_what_is_lost_is_sent_again(void **state) {
  (void)state;
  struct pair pair = {.rails = {{.loss_percent = 5, .largest_bytes = 1472}}};
  pair_open(&pair, 1, PROTOCOL_DEFAULTS);
  exchange(&pair, 500);
  struct network_counters sent = counters(&pair, 0);
  assert_in_range(sent.retransmissions, sent.packets_sent / 40, sent.packets_sent / 15);
  assert_true(pair_connection(&pair, 0)->paths[0].congestion.window_bytes > TRAFFIC_MESSAGE_BYTES);
  assert_int_equal(pair_connection(&pair, 0)->paths[0].reorder_ns, 0);
  pair_close(&pair);
}

static void damage_repeats_and_reordering_change_nothing(void **state) {
  (void)state;
  struct rail rail = {.loss_percent = 10, .repeat_percent = 10, .damage_percent = 10};
  rail.swap_percent = 30;
  struct pair pair = {.rails = {rail, rail}};
  pair.rails[1].largest_bytes = 1300;
  pair_open(&pair, 2, PROTOCOL_DEFAULTS);
  exchange(&pair, 300);
  assert_true(counters(&pair, 0).rejected > 100);
  pair_close(&pair);
}

static void keys_roll_over_and_packet_numbers_wrap(void **state) {
  (void)state;
  struct pair pair = {.rails = {{.loss_percent = 10, .swap_percent = 30}}};
  pair_open(&pair, 1,
            (struct protocol_limits){.epoch_bits = 2,
                                     .window_packets = 16,
                                     .first_packet_number = UINT32_MAX - 100,
                                     .first_message = UINT32_MAX - 10});
  exchange(&pair, 150);
  assert_true(pair_connection(&pair, 0)->next_packet_number > UINT32_MAX);
  assert_int_equal(counters(&pair, 0).rejected, 0);
  pair_close(&pair);
}

static void a_rejected_packet_leaves_the_connection_as_it_was(void **state) {
  (void)state;
  struct pair pair = {0};
  pair_open(&pair, 1, PROTOCOL_DEFAULTS);
  exchange(&pair, 9);
  pair_plan(&pair, 0, CHANNEL_COLLECTIVE, 1);
  pair_step(&pair, 0);
  struct pair_port *port = pair.ports[1][0];
  struct datagram real = port->queue[--port->tail % PAIR_QUEUE];
  while (net_poll(pair.networks[1])) {
  }

  static struct connection before;
  memcpy(&before, pair_connection(&pair, 1), sizeof before);
  for (size_t bit = 0; bit < 8 * real.size; bit++) {
    pair_inject(port, real.bytes, real.size)->bytes[bit / 8] ^= 1 << bit % 8;
    pair_inject(port, real.bytes, bit / 8);
    assert_false(net_poll(pair.networks[1]));
  }
  assert_int_equal(counters(&pair, 1).rejected, 16 * real.size);
  /* This only caches the last lookup. */
  before.streams.receiving.latest = pair_connection(&pair, 1)->streams.receiving.latest;
  assert_memory_equal(&before, pair_connection(&pair, 1), sizeof before);

  pair_inject(port, real.bytes, real.size);
  pair_inject(port, real.bytes, real.size);
  pair_finish(&pair);
  assert_int_equal(counters(&pair, 1).rejected, 16 * real.size + 1);
  pair_close(&pair);
}

static void a_full_link_holds_up_only_itself_and_recovers_lost_credit(void **state) {
  (void)state;
  struct pair pair = {0};
  pair_open(&pair, 1, PROTOCOL_DEFAULTS);
  struct traffic *sender = &pair.traffic[0][CHANNEL_POINT_TO_POINT];
  sender->to_send = 20;
  pair_plan(&pair, 0, CHANNEL_COLLECTIVE, 50);
  pair_wait(&pair, 50 * NS_PER_MS);
  assert_int_equal(sender->sent, TRAFFIC_MESSAGES);
  assert_int_equal(pair.traffic[1][CHANNEL_COLLECTIVE].received, 50);

  pair.rails[0].loss_percent = 100;
  pair.traffic[1][CHANNEL_POINT_TO_POINT].to_receive = 20;
  pair_step(&pair, 1);
  pair.rails[0].loss_percent = 0;
  pair_finish(&pair);
  pair_close(&pair);
}

static void a_paused_peer_gets_probes_and_not_the_window(void **state) {
  (void)state;
  struct pair pair = {0};
  pair_open(&pair, 2, PROTOCOL_DEFAULTS);
  exchange(&pair, 20);
  pair_plan(&pair, 0, CHANNEL_COLLECTIVE, 20);
  for (uint64_t end_ns = pair.now_ns + 3 * NS_PER_S; pair.now_ns < end_ns;) pair_step(&pair, 0);
  struct error_text reason;
  assert_false(net_reaches(pair.networks[0], 1, &reason));
  assert_non_null(strstr(reason.text, "stopped answering"));
  pair_finish(&pair);
  assert_int_equal(counters(&pair, 0).retransmissions, 0);
  assert_true(net_reaches(pair.networks[0], 1, &reason));
  pair_close(&pair);
}

static void a_dead_rail_is_marked_failed_and_comes_back(void **state) {
  (void)state;
  struct pair pair = {0};
  pair_open(&pair, 2, PROTOCOL_DEFAULTS);
  exchange(&pair, 100);
  assert_in_range(pair.rails[0].carried_bytes, pair.rails[1].carried_bytes / 2,
                  pair.rails[1].carried_bytes * 2);
  pair.rails[0].loss_percent = 100;
  exchange(&pair, 100);
  assert_false(pair_connection(&pair, 0)->paths[0].live);

  pair.rails[0] = (struct rail){0};
  pair_wait(&pair, NS_PER_S);
  exchange(&pair, 100);
  assert_true(pair.rails[0].carried_bytes > 10 * TRAFFIC_MESSAGE_BYTES);
  pair_close(&pair);
}

static void the_datagram_size_follows_a_silent_limit(void **state) {
  (void)state;
  struct pair pair = {.rails = {{.largest_bytes = 4000}}};
  pair_open(&pair, 1, PROTOCOL_DEFAULTS);
  const struct pmtud *pmtud = &pair_connection(&pair, 0)->paths[0].pmtud;
  static const size_t limits[] = {4000, 1472, PAIR_DATAGRAM_BYTES};
  for (size_t i = 0; i < sizeof limits / sizeof *limits; i++) {
    pair.rails[0].largest_bytes = limits[i];
    exchange(&pair, 100);
    pair_wait(&pair, 10 * NS_PER_MS);
    assert_in_range(pmtud->datagram_bytes, limits[i] - PACKET_UNIT_BYTES + 1, limits[i]);
    if (i == 1) pair.now_ns += 60 * NS_PER_S;
  }
  pair_close(&pair);
}

static void the_search_ends_if_each_padded_probe_takes_the_next_one_with_it(void **state) {
  (void)state;
  struct path path = {0};
  pmtud_init(&path.pmtud, PAIR_DATAGRAM_BYTES);
  for (uint64_t number = 0; path.pmtud.mtu_probe_bytes; number += 2) {
    assert_true(number < 1000);
    path_on_probe_sent(&path, number, path.pmtud.mtu_probe_bytes, NS_PER_S);
    path_on_probe_sent(&path, number + 1, 0, NS_PER_S);
    path_on_reply(&path, number + 1, PACKET_OVERHEAD_BYTES, NS_PER_S);
  }
  assert_in_range(path.pmtud.datagram_bytes, 1, PORT_MIN_DATAGRAM_BYTES);
}

static struct path_report report_of(const struct pair *pair) {
  struct path_report reports[MAX_PORTS];
  assert_int_equal(network_report_paths(network_transport(pair->networks[0]), 1, reports), 1);
  return reports[0];
}

static void a_path_reports_its_loss_and_what_it_waits_for(void **state) {
  (void)state;
  struct pair pair = {.rails = {{.loss_percent = 5, .largest_bytes = 1472, .marked_flows = 1}}};
  pair_open(&pair, 1, PROTOCOL_DEFAULTS);
  pair_plan(&pair, 0, CHANNEL_COLLECTIVE, 300);
  pair_finish(&pair);
  struct path_report report = report_of(&pair);
  assert_in_range(report.lost_packets, report.resolved_packets / 40, report.resolved_packets / 10);
  assert_in_range(report.round_trip_ns, PAIR_TICK_NS, NS_PER_MS);
  assert_true(report.bytes_per_s > 0);
  assert_int_equal(report.bottleneck, BOTTLENECK_WINDOW);

  pair.rails[0] = (struct rail){0};
  pair.traffic[0][CHANNEL_COLLECTIVE].to_send += 40;
  for (int i = 0; i < 40; i++) {
    pair_wait(&pair, 50 * NS_PER_MS);
    pair.traffic[1][CHANNEL_COLLECTIVE].to_receive++;
  }
  pair_finish(&pair);
  assert_int_equal(report_of(&pair).bottleneck, BOTTLENECK_PEER);
  pair_close(&pair);
}

static void ecn_marks_shrink_the_window_of_their_own_path(void **state) {
  (void)state;
  struct pair pair = {.rails = {{.marked_flows = 1}}};
  pair_open(&pair, 2, PROTOCOL_DEFAULTS);
  exchange(&pair, 300);
  const struct path *paths = pair_connection(&pair, 0)->paths;
  assert_true(8 * paths[0].congestion.window_bytes < paths[1].congestion.window_bytes);
  pair_close(&pair);
}

static void a_flow_recovers_while_the_first_stays_congested(void **state) {
  (void)state;
  struct pair pair = {.rails = {{.extra_flows = 1, .marked_flows = 3}}};
  pair_open(&pair, 1, PROTOCOL_DEFAULTS);
  exchange(&pair, 300);
  const struct path *paths = pair_connection(&pair, 0)->paths;
  assert_true(congestion_is_squeezed(&paths[1].congestion));
  pair.rails[0].marked_flows = 1;
  for (uint64_t end_ns = pair.now_ns + NS_PER_S / 2; pair.now_ns < end_ns;) {
    exchange(&pair, 10);
    pair_wait(&pair, 5 * NS_PER_MS);
  }
  assert_true(congestion_is_squeezed(&paths[0].congestion));
  assert_false(congestion_is_squeezed(&paths[1].congestion));
  pair_close(&pair);
}

static void a_path_that_keeps_returning_does_not_put_off_the_probes_of_another(void **state) {
  (void)state;
  struct pair pair = {0};
  pair_open(&pair, 2, PROTOCOL_DEFAULTS);
  exchange(&pair, 20);
  struct connection *connection = pair_connection(&pair, 0);
  struct path *silent = &connection->paths[1];
  path_on_data_sent(silent, 100, false, pair.now_ns);
  path_on_probe_sent(silent, connection->next_packet_number, 0, pair.now_ns);
  const struct packet reply = {.kind = PACKET_REPLY,
                               .probe.packet_number = connection->next_packet_number - 1};
  uint64_t now_ns = pair.now_ns;
  for (; now_ns < path_probe_deadline(silent, 0); now_ns += NS_PER_MS) {
    assert_true(now_ns < pair.now_ns + NS_PER_S);
    connection->paths[0].unanswered = 3;
    probing_on_reply(connection, &reply, now_ns, now_ns);
  }
  pair_close(&pair);
}

static void a_peer_that_replies_late_is_probed_later_for_a_while(void **state) {
  (void)state;
  struct pair pair = {0};
  pair_open(&pair, 1, PROTOCOL_DEFAULTS);
  exchange(&pair, 20);
  pair_wait(&pair, 50 * NS_PER_MS);
  struct connection *connection = pair_connection(&pair, 0);
  const struct packet reply = {.kind = PACKET_REPLY, .delay_us = 20000};
  probing_on_reply(connection, &reply, pair.now_ns, pair.now_ns);
  path_on_data_sent(&connection->paths[0], 100, false, pair.now_ns);
  assert_in_range(probing_deadline(connection) - pair.now_ns, 22 * NS_PER_MS, 25 * NS_PER_MS);
  uint64_t later_ns = pair.now_ns + 200 * NS_PER_MS;
  path_on_data_sent(&connection->paths[0], 100, false, later_ns);
  assert_in_range(probing_deadline(connection) - later_ns, 2 * NS_PER_MS, 5 * NS_PER_MS);
  pair_close(&pair);
}

static void an_idle_network_has_no_deadline(void **state) {
  (void)state;
  struct pair pair = {.rails = {{0}, {.loss_percent = 100}}};
  pair_open(&pair, 2, PROTOCOL_DEFAULTS);
  exchange(&pair, 20);
  pair_wait(&pair, 50 * NS_PER_MS);
  struct pollfd fds[TRANSPORT_MAX_DESCRIPTORS];
  uint64_t deadline_ns;
  net_prepare_sleep(pair.networks[0], fds, &deadline_ns);
  assert_true(deadline_ns == NEVER_NS);
  pair_close(&pair);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(small_exchanges_cost_one_packet_each),
      cmocka_unit_test(a_sleeper_keeps_its_acknowledgement_until_the_deadline),
      cmocka_unit_test(only_what_is_lost_is_sent_again),
      cmocka_unit_test(damage_repeats_and_reordering_change_nothing),
      cmocka_unit_test(keys_roll_over_and_packet_numbers_wrap),
      cmocka_unit_test(a_rejected_packet_leaves_the_connection_as_it_was),
      cmocka_unit_test(a_full_link_holds_up_only_itself_and_recovers_lost_credit),
      cmocka_unit_test(a_paused_peer_gets_probes_and_not_the_window),
      cmocka_unit_test(a_dead_rail_is_marked_failed_and_comes_back),
      cmocka_unit_test(the_datagram_size_follows_a_silent_limit),
      cmocka_unit_test(the_search_ends_if_each_padded_probe_takes_the_next_one_with_it),
      cmocka_unit_test(a_path_reports_its_loss_and_what_it_waits_for),
      cmocka_unit_test(ecn_marks_shrink_the_window_of_their_own_path),
      cmocka_unit_test(a_flow_recovers_while_the_first_stays_congested),
      cmocka_unit_test(a_path_that_keeps_returning_does_not_put_off_the_probes_of_another),
      cmocka_unit_test(a_peer_that_replies_late_is_probed_later_for_a_while),
      cmocka_unit_test(an_idle_network_has_no_deadline),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
