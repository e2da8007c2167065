#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "tests/support/usage.h"
#include "tests/unit/transport/shm/host.h"
#include "tests/unit/transport/traffic.h"
#include "transport/os/clock.h"

#define KIB ((size_t)1024)
#define MIB (KIB * KIB)

static const struct link_capacity capacity = {TRAFFIC_MESSAGE_BYTES, TRAFFIC_MESSAGES};

static size_t page_bytes(void) { return (size_t)sysconf(_SC_PAGESIZE); }

/* The header, and the bitmaps of as many windows as a test uses. */
static size_t bookkeeping_bytes(void) { return 12 * page_bytes(); }

static void send_messages(struct pair pair, uint64_t count, size_t bytes) {
  struct traffic traffic = {.link = pair.links[0], .to_send = count, .fixed_bytes = bytes};
  traffic_step(&traffic);
  assert_true(traffic_is_done(&traffic));
  group_flush(pair.groups[0]);
}

static void receive_messages(struct pair pair, uint64_t count, size_t bytes) {
  struct traffic traffic = {.link = pair.links[1], .to_receive = count, .fixed_bytes = bytes};
  traffic_step(&traffic);
  assert_true(traffic_is_done(&traffic));
  group_flush(pair.groups[1]);
}

static void exchange(struct pair pair, uint64_t count, size_t bytes) {
  struct traffic ends[2];
  for (int end = 0; end < 2; end++)
    ends[end] = (struct traffic){pair.links[end], count, count, .fixed_bytes = bytes};
  while (!traffic_is_done(&ends[0]) || !traffic_is_done(&ends[1]))
    assert_true(traffic_step(&ends[0]) + traffic_step(&ends[1]) > 0);
  for (int end = 0; end < 2; end++) group_flush(pair.groups[end]);
}

static long count_mappings(void) {
  FILE *maps = fopen("/proc/self/maps", "re");
  assert_non_null(maps);
  long count = 0;
  for (char line[512]; fgets(line, sizeof line, maps);) count += strstr(line, "mccl-links") != NULL;
  fclose(maps);
  return count;
}

static void messages_of_all_sizes_arrive_in_order(void **state) {
  (void)state;
  struct host host;
  host_open(&host, 2, capacity);
  struct pair pair = pair_open(&host, 0, 1);
  exchange(pair, 2000, 0);
  pair_close(pair);
  host_close(&host);
}

static void a_link_holds_its_capacity_wherever_it_is_in_its_lap(void **state) {
  (void)state;
  struct host host;
  host_open(&host, 2, capacity);
  struct pair pair = pair_open(&host, 0, 1);
  for (size_t shift = 1; shift < 60; shift++) {
    exchange(pair, 1 + shift % 3, shift * 1000 - 990);
    send_messages(pair, TRAFFIC_MESSAGES, TRAFFIC_MESSAGE_BYTES);
    receive_messages(pair, TRAFFIC_MESSAGES, TRAFFIC_MESSAGE_BYTES);
  }
  pair_close(pair);
  host_close(&host);
}

/* Each member sends its number to every other, on both channels. Members are numbered in the
 * reverse order of their processes. Returns the memory that the collective channel took. */
static size_t use_group_of_all(struct host *host) {
  int members = host->members;
  uint64_t region = host_reserve(host, members - 1);
  size_t before = host_bytes(host);
  size_t taken = 0;
  struct link_group *groups[HOST_MAX_MEMBERS];
  for (int i = 0; i < members; i++)
    groups[i] = host_open_group(host, members - 1 - i, region, i, members);
  for (int channel = 0; channel < CHANNEL_COUNT; channel++) {
    for (int from = 0; from < members; from++)
      for (int to = 0; to < members; to++) {
        if (from == to) continue;
        struct link *link = group_link(groups[from], members - 1 - to, to, channel);
        assert_non_null(link_reserve(link, sizeof from));
        link_commit(link, &(struct link_header){{to, channel}}, &from, sizeof from);
      }
    if (channel == CHANNEL_COLLECTIVE) taken = host_bytes(host) - before;
  }
  for (int to = 0; to < members; to++) {
    for (int from = 0; from < members; from++)
      for (int channel = 0; from != to && channel < CHANNEL_COUNT; channel++) {
        struct link_message message;
        assert_true(link_peek(group_link(groups[to], members - 1 - from, from, channel), &message));
        assert_int_equal(message.header->words[0], to);
        assert_int_equal(message.header->words[1], channel);
        assert_memory_equal(message.payload, &from, sizeof from);
      }
    group_close(groups[to]);
  }
  return taken;
}

static void groups_of_any_size_cost_little_and_leave_nothing(void **state) {
  (void)state;
  static const int sizes[] = {2, 3, 4, 8, HOST_MAX_MEMBERS};
  for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
    struct host host;
    host_open(&host, sizes[i], capacity);
    size_t taken = use_group_of_all(&host);
    if (sizes[i] <= 8) assert_in_range(taken / (size_t)sizes[i], 1, 4 * page_bytes());
    assert_in_range(host_bytes(&host), 0, bookkeeping_bytes());
    host_close(&host);
  }
}

static void a_thousand_groups_take_few_mappings_and_keep_their_messages_apart(void **state) {
  (void)state;
  enum { GROUPS = 1000 };
  static struct pair pairs[GROUPS];
  struct host host;
  host_open(&host, 2, capacity);
  for (size_t i = 0; i < GROUPS; i++) {
    pairs[i] = pair_open(&host, 0, 1);
    send_messages(pairs[i], 2, 1 + i);
  }
  assert_in_range(count_mappings(), 1, 2 * 10);
  assert_in_range(host_bytes(&host), 0, page_bytes() * 8 * GROUPS);
  for (size_t i = 0; i < GROUPS; i++) {
    receive_messages(pairs[i], 2, 1 + i);
    pair_close(pairs[i]);
  }
  assert_in_range(host_bytes(&host), 0, bookkeeping_bytes());
  host_close(&host);
}

static void a_region_is_used_again_once_it_is_closed_or_returned(void **state) {
  (void)state;
  struct host host;
  host_open(&host, 2, capacity);
  uint64_t first = host_reserve(&host, 0);
  shm_return_region(host.shm[0], first);
  for (int i = 0; i < 300; i++) {
    struct pair pair = pair_open(&host, i % 2, 1 - i % 2);
    assert_int_equal(*shm_zero_copy_aborted(pair.groups[0]), 0);
    *shm_zero_copy_aborted(pair.groups[1]) = 1;
    exchange(pair, 3, 0);
    send_messages(pair, 2, 5000);
    pair_close(pair);
  }
  assert_int_equal(host_reserve(&host, 1), first);
  assert_in_range(host_bytes(&host), 0, bookkeeping_bytes());
  host_close(&host);
}

static void the_abort_flag_belongs_to_one_group(void **state) {
  (void)state;
  struct host host;
  host_open(&host, 2, capacity);
  struct pair failed = pair_open(&host, 0, 1);
  struct pair relative = pair_open(&host, 0, 1);
  *shm_zero_copy_aborted(failed.groups[1]) = 2;
  assert_int_equal(*shm_zero_copy_aborted(failed.groups[0]), 2);
  assert_int_equal(*shm_zero_copy_aborted(relative.groups[0]), 0);
  pair_close(failed);
  pair_close(relative);
  host_close(&host);
}

static void messages_can_be_read_after_their_writer_has_left(void **state) {
  (void)state;
  struct host host;
  host_open(&host, 2, capacity);
  uint64_t region = host_reserve(&host, 0);
  struct pair pair = {.groups[0] = host_open_group(&host, 0, region, 0, 2)};
  pair.links[0] = group_link(pair.groups[0], 1, 1, CHANNEL_COLLECTIVE);
  send_messages(pair, TRAFFIC_MESSAGES, 0);
  group_close(pair.groups[0]);
  struct pair later = pair_open(&host, 0, 1);
  exchange(later, 100, 777);
  pair_close(later);
  host_leave(&host, 0);

  pair.groups[1] = host_open_group(&host, 1, region, 1, 2);
  pair.links[1] = group_link(pair.groups[1], 0, 0, CHANNEL_COLLECTIVE);
  receive_messages(pair, TRAFFIC_MESSAGES, 0);
  group_close(pair.groups[1]);
  assert_in_range(host_bytes(&host), 0, bookkeeping_bytes());
  host_close(&host);
}

static void large_messages_on_many_groups_share_a_bounded_pool(void **state) {
  (void)state;
  enum { MEMBERS = 8, GROUPS = 7 * 12 };
  struct pair pairs[GROUPS];
  struct host host;
  host_open(&host, MEMBERS, capacity);
  for (int i = 0; i < GROUPS; i++) pairs[i] = pair_open(&host, 0, 1 + i % (MEMBERS - 1));
  size_t rings_bytes = host_bytes(&host);
  for (int i = 0; i < 2 * GROUPS; i++) {
    send_messages(pairs[i % GROUPS], TRAFFIC_MESSAGES, TRAFFIC_MESSAGE_BYTES);
    receive_messages(pairs[i % GROUPS], TRAFFIC_MESSAGES, TRAFFIC_MESSAGE_BYTES);
    assert_in_range(host_bytes(&host) - rings_bytes, 1, 10 * MIB);
  }
  for (int i = 0; i < GROUPS; i++) pair_close(pairs[i]);
  host_close(&host);
}

/* Returns whether the answer to a message goes in the buffer in which that message came. */
static bool answers_in_the_same_buffer(struct pair pair) {
  struct link_message message;
  send_messages(pair, 1, KIB);
  assert_true(link_peek(pair.links[1], &message));
  link_release(pair.links[1]);
  bool is_same = link_reserve(pair.links[1], KIB) == message.payload;
  struct pair back = {{pair.groups[1], pair.groups[0]}, {pair.links[1], pair.links[0]}};
  send_messages(back, 1, KIB);
  receive_messages(back, 1, KIB);
  return is_same;
}

static void busy_links_answer_in_the_same_buffer_within_a_budget(void **state) {
  (void)state;
  enum { GROUPS = 200 };
  struct pair pairs[GROUPS];
  struct host host;
  host_open(&host, 2, capacity);
  for (int lap = 0; lap < 2; lap++) {
    size_t with_buffers = 0;
    for (int i = 0; i < GROUPS; i++) {
      pairs[i] = pair_open(&host, 0, 1);
      if (i > 0) assert_false(answers_in_the_same_buffer(pairs[i]));
      for (int turn = 0; turn < 40; turn++) answers_in_the_same_buffer(pairs[i]);
      with_buffers += answers_in_the_same_buffer(pairs[i]);
    }
    assert_in_range(with_buffers, 1, 8 * MIB / TRAFFIC_MESSAGE_BYTES);
    /* Traffic one way leaves the writer without reply buffers, and loses nothing. */
    for (int turn = 0; turn < 5; turn++) {
      send_messages(pairs[0], TRAFFIC_MESSAGES, TRAFFIC_MESSAGE_BYTES);
      receive_messages(pairs[0], TRAFFIC_MESSAGES, TRAFFIC_MESSAGE_BYTES);
    }
    for (int i = 0; i < GROUPS; i++) pair_close(pairs[i]);
    assert_in_range(host_bytes(&host), 0, bookkeeping_bytes());
  }
  host_close(&host);
}

static void a_tight_limit_on_file_size_is_left_to_the_data_areas(void **state) {
  (void)state;
  struct rlimit usual;
  assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
  assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){16 * MIB, usual.rlim_max}), 0);
  struct host host;
  host_open(&host, 2, capacity);
  assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);
  struct pair pair = pair_open(&host, 0, 1);
  for (int turn = 0; turn < 40; turn++) assert_false(answers_in_the_same_buffer(pair));
  pair_close(pair);
  host_close(&host);
}

static void unread_messages_block_no_other_group_and_their_memory_comes_back(void **state) {
  (void)state;
  enum { GROUPS = 60 };
  struct pair pairs[GROUPS];
  struct host host;
  host_open(&host, 2, capacity);
  struct transport *writer = shm_transport(host.shm[0]);
  for (int i = 0; i < GROUPS; i++) pairs[i] = pair_open(&host, 0, 1);
  size_t rings_bytes = host_bytes(&host);
  for (int i = 0; i < GROUPS; i++) send_messages(pairs[i], TRAFFIC_MESSAGES, 60000 - (size_t)i);
  assert_true(host_bytes(&host) > 25 * MIB);
  for (int i = 1; i < GROUPS; i++) receive_messages(pairs[i], TRAFFIC_MESSAGES, 60000 - (size_t)i);

  for (int sleeps = 0;; sleeps++) {
    struct pollfd fds[TRANSPORT_MAX_DESCRIPTORS];
    uint64_t deadline_ns;
    writer->ops->prepare_sleep(writer, fds, &deadline_ns);
    if (deadline_ns == NEVER_NS) break;
    assert_in_range(sleeps, 0, 5);
    struct timespec deadline = clock_timespec(deadline_ns);
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &deadline, NULL);
    writer->ops->poll(writer);
  }
  assert_in_range(host_bytes(&host) - rings_bytes, 1, 10 * MIB);
  receive_messages(pairs[0], TRAFFIC_MESSAGES, 60000);
  for (int i = 0; i < GROUPS; i++) {
    exchange(pairs[i], 20, 0);
    pair_close(pairs[i]);
  }
  host_close(&host);
}

static void a_reserved_buffer_is_not_given_to_another_group(void **state) {
  (void)state;
  struct host host;
  host_open(&host, 8, capacity);
  struct pair waiting = pair_open(&host, 0, 1);
  char *room = link_reserve(waiting.links[0], 1000);
  memcpy(room, traffic_payload(0), 1000);
  struct pair others[8];
  for (int i = 0; i < 8; i++) {
    others[i] = pair_open(&host, 0, 1);
    send_messages(others[i], 2, 900);
    receive_messages(others[i], 2, 900);
  }
  link_commit(waiting.links[0], &(struct link_header){{0, 1000, UINT64_MAX}}, room, 1000);
  receive_messages(waiting, 1, 1000);
  for (int i = 0; i < 8; i++) pair_close(others[i]);
  pair_close(waiting);
  host_close(&host);
}

static void run_out_of_room(struct host *host) {
  struct pair working = pair_open(host, 0, 1);
  struct pair starved = pair_open(host, 0, 1);
  exchange(working, 20, 0);
  struct rlimit usual;
  assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
  assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){8 * MIB, usual.rlim_max}), 0);
  struct error_text reason;
  size_t regions = 0;
  while (regions < 8 * KIB && shm_reserve_region(host->shm[0], &reason)) regions++;
  void *room = link_reserve(starved.links[0], 1000);
  exchange(working, 20, 0);
  assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);

  assert_in_range(regions, 1, 2 * KIB);
  assert_non_null(strstr(reason.text, "`ulimit -f` of at least"));
  assert_null(room);
  assert_non_null(strstr(starved.groups[0]->failure->text, "`ulimit -f` of at least"));
  assert_null(working.groups[0]->failure);
  pair_close(working);
  pair_close(starved);
}

static void a_lack_of_room_is_named_and_leaves_other_groups_working(void **state) {
  (void)state;
  struct host host;
  host_open(&host, 2, capacity);
  run_out_of_room(&host);
  host_close(&host);
}

static void locked_memory_does_not_fill_what_is_unused(void **state) {
  (void)state;
  if (SANITIZED) skip(); /* Sanitizers make mlockall and munlock do nothing. */
  struct host host;
  host_open(&host, 2, capacity);
  uint64_t region = host_reserve(&host, 0);
  struct pair pair = {.groups[0] = host_open_group(&host, 0, region, 0, 2)};
  pair.links[0] = group_link(pair.groups[0], 1, 1, CHANNEL_POINT_TO_POINT);
  send_messages(pair, 1, 100);
  size_t before = host_bytes(&host);
  assert_in_range(before, 0, 16 * page_bytes());

  if (mlockall(MCL_FUTURE) != 0) skip();
  pair.groups[1] = host_open_group(&host, 1, region, 1, 2);
  munlockall();
  assert_int_equal(host_bytes(&host), before);
  pair_close(pair);
  host_close(&host);
}

/* Opens three groups as member 1, closes the middle one, and stops with messages in the others. */
static void open_groups_and_stop(struct host *host, const uint64_t regions[3]) {
  host->shm[1] = host_enter(host, 1);
  struct pair pairs[3];
  for (int i = 0; i < 3; i++) {
    pairs[i].groups[0] = host_open_group(host, 1, regions[i], 1, 2);
    pairs[i].links[0] = group_link(pairs[i].groups[0], 0, 0, CHANNEL_COLLECTIVE);
    send_messages(pairs[i], TRAFFIC_MESSAGES, 0);
  }
  group_close(pairs[1].groups[0]);
  raise(SIGSTOP);
  _exit(1);
}

static void the_groups_of_a_dead_member_are_freed_but_not_those_of_a_stopped_one(void **state) {
  (void)state;
  struct host host;
  host_open(&host, 2, capacity);
  uint64_t regions[] = {host_reserve(&host, 0), host_reserve(&host, 0), host_reserve(&host, 0)};
  fork_guard_disown(host.doorbells[1]);
  pid_t child = fork();
  if (child == 0) open_groups_and_stop(&host, regions);
  host_leave(&host, 1);
  int status;
  assert_int_equal(waitpid(child, &status, WUNTRACED), child);
  assert_true(WIFSTOPPED(status));

  struct pair pairs[3];
  for (int i = 0; i < 3; i++) pairs[i].groups[1] = host_open_group(&host, 0, regions[i], 0, 2);
  size_t while_open = host_bytes(&host);
  pairs[0].groups[1]->ops->close_group(pairs[0].groups[1], true);
  size_t while_stopped = host_bytes(&host);
  kill(child, SIGKILL);
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(while_stopped, while_open);

  pairs[1].groups[1]->ops->close_group(pairs[1].groups[1], true);
  pairs[2].links[1] = group_link(pairs[2].groups[1], 1, 1, CHANNEL_COLLECTIVE);
  receive_messages(pairs[2], TRAFFIC_MESSAGES, 0);
  group_close(pairs[2].groups[1]);
  assert_in_range(host_bytes(&host), 0, 2 * page_bytes());
  host_close(&host);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(messages_of_all_sizes_arrive_in_order),
      cmocka_unit_test(a_link_holds_its_capacity_wherever_it_is_in_its_lap),
      cmocka_unit_test(groups_of_any_size_cost_little_and_leave_nothing),
      cmocka_unit_test(a_thousand_groups_take_few_mappings_and_keep_their_messages_apart),
      cmocka_unit_test(a_region_is_used_again_once_it_is_closed_or_returned),
      cmocka_unit_test(the_abort_flag_belongs_to_one_group),
      cmocka_unit_test(messages_can_be_read_after_their_writer_has_left),
      cmocka_unit_test(large_messages_on_many_groups_share_a_bounded_pool),
      cmocka_unit_test(busy_links_answer_in_the_same_buffer_within_a_budget),
      cmocka_unit_test(a_tight_limit_on_file_size_is_left_to_the_data_areas),
      cmocka_unit_test(unread_messages_block_no_other_group_and_their_memory_comes_back),
      cmocka_unit_test(a_reserved_buffer_is_not_given_to_another_group),
      cmocka_unit_test(a_lack_of_room_is_named_and_leaves_other_groups_working),
      cmocka_unit_test(locked_memory_does_not_fill_what_is_unused),
      cmocka_unit_test(the_groups_of_a_dead_member_are_freed_but_not_those_of_a_stopped_one),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
