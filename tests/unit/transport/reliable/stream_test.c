/* Many link groups on one connection: their credit, their turns and their ends. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "tests/unit/transport/pair.h"

/* Both ends of a further group, whose ids differ. */
struct group_pair {
  struct link_group *groups[2];
  struct traffic traffic[2];
};

static uint32_t id_of(uint32_t number, int rank) { return 1000000 * (rank + 1) + number; }

static void open_link(struct group_pair *group, uint32_t number, int rank) {
  group->traffic[rank].link =
      net_open_link(group->groups[rank], !rank, id_of(number, !rank), CHANNEL_COLLECTIVE);
  assert_non_null(group->traffic[rank].link);
}

static struct group_pair open_ends(struct pair *pair, uint32_t number) {
  struct group_pair group = {0};
  for (int rank = 0; rank < 2; rank++)
    group.groups[rank] =
        net_open_group(pair->networks[rank], id_of(number, rank), TRAFFIC_CAPACITY);
  return group;
}

static struct group_pair open_linked(struct pair *pair, uint32_t number) {
  struct group_pair group = open_ends(pair, number);
  for (int rank = 0; rank < 2; rank++) open_link(&group, number, rank);
  return group;
}

static void close_group(struct link_group *group, bool reset) {
  group->ops->close_group(group, reset);
}

/* Rank 0 commits as many of these as its link takes. */
static void offer(struct group_pair *group, uint64_t messages) {
  group->traffic[0].to_send += messages;
  traffic_step(&group->traffic[0]);
}

static uint64_t take(struct group_pair *group) {
  group->traffic[1].to_receive = group->traffic[0].to_send;
  traffic_step(&group->traffic[1]);
  return group->traffic[1].received;
}

static void poll_both(struct pair *pair, uint64_t duration_ns) {
  for (uint64_t end_ns = pair->now_ns + duration_ns; pair->now_ns < end_ns;
       pair->now_ns += PAIR_TICK_NS)
    for (int rank = 0; rank < 2; rank++) net_poll(pair->networks[rank]);
}

static bool has_deadline(struct network *network) {
  struct pollfd fds[TRANSPORT_MAX_DESCRIPTORS];
  uint64_t deadline_ns;
  net_prepare_sleep(network, fds, &deadline_ns);
  return deadline_ns != NEVER_NS;
}

static void messages_may_arrive_before_their_link_is_opened(void **state) {
  (void)state;
  struct pair pair = {0};
  pair_open(&pair, 1, PROTOCOL_DEFAULTS);
  struct group_pair group = open_ends(&pair, 1);
  open_link(&group, 1, 0);
  offer(&group, 5);
  pair_finish(&pair);
  open_link(&group, 1, 1);
  assert_int_equal(take(&group), 5);
  assert_ptr_equal(net_open_link(group.groups[1], 0, id_of(1, 0), CHANNEL_COLLECTIVE),
                   group.traffic[1].link);
  pair_close(&pair);
}

static void groups_that_are_not_read_stall_no_other_and_recover_lost_credit(void **state) {
  (void)state;
  enum { GROUPS = 2 * PACKET_MAX_FRAMES + 1 };
  struct pair pair = {0};
  pair_open(&pair, 1, PROTOCOL_DEFAULTS);
  struct group_pair groups[GROUPS];
  for (uint32_t i = 0; i < GROUPS; i++) {
    groups[i] = open_linked(&pair, i);
    groups[i].traffic[0].fixed_bytes = groups[i].traffic[1].fixed_bytes = 8;
    offer(&groups[i], TRAFFIC_MESSAGES + 1);
    assert_int_equal(groups[i].traffic[0].sent, TRAFFIC_MESSAGES);
    pair_finish(&pair);
  }
  pair_plan(&pair, 0, CHANNEL_COLLECTIVE, 50);
  pair_finish(&pair);

  pair.rails[0].loss_percent = 100;
  for (int i = 0; i < GROUPS; i++) assert_int_equal(take(&groups[i]), TRAFFIC_MESSAGES);
  pair_step(&pair, 1);
  pair.rails[0].loss_percent = 0;
  poll_both(&pair, NS_PER_S);
  for (int i = 0; i < GROUPS; i++) assert_true(traffic_send_one(&groups[i].traffic[0]));
  pair_close(&pair);
}

static void a_small_message_overtakes_the_bulk_of_other_groups(void **state) {
  (void)state;
  enum { GROUPS = 10 };
  struct pair pair = {0};
  pair_open(&pair, 1, PROTOCOL_DEFAULTS);
  pair_wait(&pair, NS_PER_MS);
  struct group_pair bulk[GROUPS], small = open_linked(&pair, GROUPS);
  for (uint32_t i = 0; i < GROUPS; i++) {
    bulk[i] = open_linked(&pair, i);
    bulk[i].traffic[0].fixed_bytes = TRAFFIC_MESSAGE_BYTES;
    offer(&bulk[i], TRAFFIC_MESSAGES);
  }
  offer(&small, 1);
  assert_true(small.groups[0]->ops->group_backlog(small.groups[0]) == BACKLOG_UNSENT);
  assert_false(pair.groups[0]->ops->group_backlog(pair.groups[0]) == BACKLOG_UNSENT);
  net_poll(pair.networks[0]);
  assert_false(small.groups[0]->ops->group_backlog(small.groups[0]) == BACKLOG_UNSENT);
  poll_both(&pair, PAIR_TICK_NS);
  assert_int_equal(take(&small), 1);
  pair_close(&pair);
}

static void a_group_that_closes_without_reset_still_delivers(void **state) {
  (void)state;
  struct pair pair = {.rails = {{.loss_percent = 20}}};
  pair_open(&pair, 1, PROTOCOL_DEFAULTS);
  struct group_pair group = open_linked(&pair, 1);
  offer(&group, TRAFFIC_MESSAGES);
  close_group(group.groups[0], false);
  assert_false(net_is_settled(pair.networks[0]));
  pair_finish(&pair);
  assert_int_equal(take(&group), TRAFFIC_MESSAGES);
  assert_null(stream_index_find(&pair_connection(&pair, 0)->streams.sending,
                                stream_id(id_of(1, 1), CHANNEL_COLLECTIVE)));
  pair_close(&pair);
}

static void a_reset_frees_a_partial_message_and_keeps_the_whole_ones(void **state) {
  (void)state;
  struct pair pair = {0};
  pair_open(&pair, 1, PROTOCOL_DEFAULTS);
  pair_wait(&pair, NS_PER_MS);
  struct group_pair group = open_linked(&pair, 1);
  offer(&group, 2); /* the second is larger than the first congestion window */
  for (int i = 0; i < 2; i++) net_poll(pair.networks[1]);
  const struct receive_stream *stream = stream_index_find(
      &pair_connection(&pair, 1)->streams.receiving, stream_id(id_of(1, 1), CHANNEL_COLLECTIVE));
  assert_int_equal(stream->queue.seen, 2);
  close_group(group.groups[0], true);
  assert_true(net_is_settled(pair.networks[0]));
  pair_finish(&pair);
  assert_int_equal(stream->queue.seen, 1);
  assert_int_equal(take(&group), 1);
  pair_close(&pair);
}

static void a_closed_receiver_stops_its_sender(void **state) {
  (void)state;
  struct pair pair = {0};
  pair_open(&pair, 1, PROTOCOL_DEFAULTS);
  struct group_pair sending = open_linked(&pair, 1), blocked = open_linked(&pair, 2);
  offer(&blocked, 100);
  pair_finish(&pair);
  close_group(sending.groups[1], false);
  close_group(blocked.groups[1], false);
  pair.rails[0].carried_bytes = 0;
  sending.traffic[0].to_send = 1;
  traffic_step(&sending.traffic[0]);
  poll_both(&pair, 100 * NS_PER_MS);
  offer(&sending, 100);
  pair_finish(&pair);
  assert_in_range(pair.rails[0].carried_bytes, 1, 2000);
  assert_false(has_deadline(pair.networks[0]));
  assert_int_equal(network_read_counters(pair.networks[1]).rejected, 0);
  pair_close(&pair);
}

static void a_dead_peer_costs_no_timer_once_its_groups_are_reset(void **state) {
  (void)state;
  struct pair pair = {0};
  pair_open(&pair, 2, PROTOCOL_DEFAULTS);
  pair_wait(&pair, NS_PER_MS);
  struct group_pair group = open_linked(&pair, 1);
  pair.rails[0].loss_percent = pair.rails[1].loss_percent = 100;
  offer(&group, 100);
  poll_both(&pair, 100 * NS_PER_MS);
  assert_true(has_deadline(pair.networks[0]));
  close_group(group.groups[0], true);
  close_group(pair.groups[0], true);
  assert_false(has_deadline(pair.networks[0]));
  assert_true(net_is_settled(pair.networks[0]));

  /* The peer was only silent, and a later group reaches it. */
  pair.rails[0].loss_percent = 0;
  struct group_pair later = open_linked(&pair, 2);
  offer(&later, TRAFFIC_MESSAGES);
  poll_both(&pair, NS_PER_S);
  assert_int_equal(take(&later), TRAFFIC_MESSAGES);
  pair_close(&pair);
}

static void an_idle_link_holds_no_buffer(void **state) {
  (void)state;
  struct pair pair = {0};
  pair_open(&pair, 1, PROTOCOL_DEFAULTS);
  const struct message_pool *pool = &pair.networks[0]->endpoint.buffers;
  for (uint32_t i = 0; i < 100; i++) {
    struct group_pair group = open_linked(&pair, i);
    assert_non_null(link_reserve(group.traffic[0].link, TRAFFIC_MESSAGE_BYTES));
    assert_int_equal(pool->free_bytes, 0);
    group.groups[0]->ops->flush(group.groups[0]);
    assert_in_range(pool->free_bytes, TRAFFIC_MESSAGE_BYTES, 2 * TRAFFIC_MESSAGE_BYTES);
  }
  pair_close(&pair);
}

static void poll_after_delay(struct pair *pair, int rank, struct group_pair *group) {
  pair->now_ns += NS_PER_MS / 2;
  for (int polls = 0; polls < 1000 && net_poll(pair->networks[rank]); polls++) take(group);
}

/* Each round trip takes a millisecond. Returns the most messages that
 * rank 0 has committed at once. */
static uint64_t stream_slowly(struct pair *pair, struct group_pair *group, int round_trips) {
  uint64_t most = 0;
  group->traffic[0].fixed_bytes = group->traffic[1].fixed_bytes = 8;
  for (int i = 0; i < round_trips; i++) {
    uint64_t before = group->traffic[0].sent;
    poll_after_delay(pair, 0, group);
    group->traffic[0].to_send = before;
    offer(group, 1000);
    most = group->traffic[0].sent - before > most ? group->traffic[0].sent - before : most;
    for (int polls = 0; polls < 1000 && net_poll(pair->networks[0]);) polls++;
    poll_after_delay(pair, 1, group);
  }
  return most;
}

static void credit_grows_up_to_the_pool_and_moves_to_the_link_in_use(void **state) {
  (void)state;
  enum { POOL_MESSAGES = 40 };
  struct pair pair = {.window_bytes =
                          POOL_MESSAGES * (TRAFFIC_MESSAGE_BYTES + sizeof(struct link_header))};
  pair_open(&pair, 1, PROTOCOL_DEFAULTS);
  const struct window_pool *pool = &pair.networks[1]->endpoint.windows;
  struct group_pair first = open_linked(&pair, 1), second = open_linked(&pair, 2);
  assert_int_equal(stream_slowly(&pair, &first, 50), TRAFFIC_MESSAGES + POOL_MESSAGES);
  assert_int_equal(stream_slowly(&pair, &second, 100), TRAFFIC_MESSAGES + POOL_MESSAGES);
  assert_int_equal(stream_slowly(&pair, &first, 1), TRAFFIC_MESSAGES);
  for (int i = 0; i < 2; i++) close_group((i ? second : first).groups[1], false);
  assert_int_equal(pool->granted_bytes, 0);
  pair_close(&pair);
}

static void a_message_beyond_the_credit_is_rejected(void **state) {
  (void)state;
  struct pair pair = {0};
  pair_open(&pair, 1, PROTOCOL_DEFAULTS);
  pair_wait(&pair, NS_PER_MS);
  struct group_pair group = open_linked(&pair, 1);
  struct send_stream *stream = stream_index_find(&pair_connection(&pair, 0)->streams.sending,
                                                 stream_id(id_of(1, 1), CHANNEL_COLLECTIVE));
  stream->limit += 3;
  group.traffic[0].fixed_bytes = group.traffic[1].fixed_bytes = 8;
  offer(&group, 100);
  poll_both(&pair, NS_PER_MS);
  assert_int_equal(network_read_counters(pair.networks[1]).rejected, 3);
  assert_int_equal(take(&group), TRAFFIC_MESSAGES);
  pair_close(&pair);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(messages_may_arrive_before_their_link_is_opened),
      cmocka_unit_test(groups_that_are_not_read_stall_no_other_and_recover_lost_credit),
      cmocka_unit_test(a_small_message_overtakes_the_bulk_of_other_groups),
      cmocka_unit_test(a_group_that_closes_without_reset_still_delivers),
      cmocka_unit_test(a_reset_frees_a_partial_message_and_keeps_the_whole_ones),
      cmocka_unit_test(a_closed_receiver_stops_its_sender),
      cmocka_unit_test(a_dead_peer_costs_no_timer_once_its_groups_are_reset),
      cmocka_unit_test(an_idle_link_holds_no_buffer),
      cmocka_unit_test(credit_grows_up_to_the_pool_and_moves_to_the_link_in_use),
      cmocka_unit_test(a_message_beyond_the_credit_is_rejected),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
