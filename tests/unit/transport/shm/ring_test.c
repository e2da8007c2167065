/* Links whose ends run at the same time. A thread sleeps as soon as it has nothing to do, so a lost
 * wake-up ends the test at its deadline. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "tests/unit/transport/shm/host.h"
#include "transport/os/clock.h"

enum { MESSAGE_BYTES = 128 << 10, MESSAGES = 4, MAX_PAIRS = 6 };
static const uint64_t DEADLINE_NS = 60 * NS_PER_S;

/* One end of a link, and the thread that drives it. */
struct end {
  pthread_t thread;
  struct shm *shm;
  struct link_group *group;
  struct link *link;
  size_t (*bytes_of)(uint64_t number);
  enum sleeper_kind sleeps;
  bool takes_turns; /* It sends a message only when the peer has answered the one before. */
  bool zero_copy;
  uint8_t salt;
  uint64_t to_send, to_receive, sent, received;
  uint8_t *buffer;
  const char *fault;
};

static size_t small_bytes(uint64_t number) { return number % 33; }

static size_t mixed_bytes(uint64_t number) {
  static const size_t sizes[] = {8, MESSAGE_BYTES, 0, 33, 700, 32, 20000};
  return sizes[number % (sizeof sizes / sizeof *sizes)];
}

static bool may_send(struct end *end) {
  if (end->zero_copy && !end->link->zero_copy->reads_done(end->link)) return false;
  return end->sent < end->to_send && (!end->takes_turns || end->sent == end->received);
}

static bool send_one(struct end *end) {
  size_t bytes = end->bytes_of(end->sent);
  uint8_t *room = may_send(end) ? link_reserve(end->link, bytes) : NULL;
  if (!room) return false;
  uint8_t *payload = end->zero_copy ? end->buffer : room;
  struct link_header header = {{end->sent}};
  memset(payload, (uint8_t)(end->salt + end->sent++), bytes);
  if (end->zero_copy)
    end->link->zero_copy->send_zero_copy(end->link, &header, payload, bytes);
  else
    link_commit(end->link, &header, payload, bytes);
  return true;
}

static bool receive_one(struct end *end) {
  struct link_message message;
  if (!link_peek(end->link, &message)) return false;
  const uint8_t *payload = message.payload;
  size_t bytes = end->bytes_of(end->received);
  if (message.header->words[0] != end->received || message.bytes != bytes)
    end->fault = "a wrong header";
  else if (bytes > 0 && (payload[0] != (uint8_t)(end->salt + end->received) ||
                         memcmp(payload, payload + 1, bytes - 1) != 0))
    end->fault = "a wrong payload";
  end->received++;
  link_release(end->link);
  return true;
}

static bool step(struct end *end) {
  bool sent = send_one(end);
  bool received = receive_one(end);
  group_flush(end->group);
  return sent || received;
}

static bool is_done(struct end *end) {
  return end->sent == end->to_send && end->received == end->to_receive &&
         end->link->zero_copy->reads_done(end->link);
}

static void sleep_unless_ready(struct end *end, uint64_t deadline_ns) {
  struct event_count *events = shm_events(end->shm);
  struct pollfd doorbell = {shm_doorbell(end->shm), POLLIN, 0};
  if (end->sleeps == SLEEPS_IN_POLL) doorbell_drain(doorbell.fd);
  uint32_t count = event_count_arm(events, end->sleeps);
  if (step(end) || is_done(end)) return;
  if (end->sleeps == SLEEPS_IN_POLL)
    poll(&doorbell, 1, (int)(DEADLINE_NS / NS_PER_MS));
  else
    event_count_wait(events, count, deadline_ns);
}

static void *drive(void *argument) {
  struct end *end = argument;
  uint64_t deadline_ns = clock_now_ns() + DEADLINE_NS;
  while (!is_done(end) && !end->fault) {
    if (step(end)) continue;
    sleep_unless_ready(end, deadline_ns);
    if (clock_now_ns() >= deadline_ns) end->fault = "no wake-up";
  }
  group_close(end->group);
  return NULL;
}

/* Runs `pairs` groups between member 0 and member `peer`, with a thread for each end. The second
 * end of each sends only if `both_ways`. */
static void run(int peer, int pairs, bool both_ways, struct end model) {
  struct host host;
  /* With this many members, a peer's share of the pool is two areas. */
  host_open(&host, 8, (struct link_capacity){MESSAGE_BYTES, MESSAGES});
  struct end ends[2 * MAX_PAIRS];
  struct pair pair;
  for (int i = 0; i < 2 * pairs; i++) {
    int side = i % 2;
    if (side == 0) pair = pair_open(&host, 0, peer);
    struct end *end = &ends[i];
    *end = model;
    end->shm = host.shm[side * peer];
    end->group = pair.groups[side];
    end->link = pair.links[side];
    end->salt = (uint8_t)(i / 2 * 40);
    end->to_send = side == 0 || both_ways ? model.to_send : 0;
    end->to_receive = side == 1 || both_ways ? model.to_send : 0;
    end->buffer = malloc(MESSAGE_BYTES);
  }
  for (int i = 0; i < 2 * pairs; i++)
    assert_int_equal(pthread_create(&ends[i].thread, NULL, drive, &ends[i]), 0);
  for (int i = 0; i < 2 * pairs; i++) {
    pthread_join(ends[i].thread, NULL);
    free(ends[i].buffer);
  }
  for (int i = 0; i < 2 * pairs; i++)
    if (ends[i].fault) fail_msg("end %d got %s", i, ends[i].fault);
  assert_in_range(host_bytes(&host), 0, 4 * sysconf(_SC_PAGESIZE));
  host_close(&host);
}

static void run_with_each_kind_of_sleep(bool both_ways, struct end model) {
  for (model.sleeps = SLEEPS_ON_FUTEX; model.sleeps <= SLEEPS_IN_POLL; model.sleeps++)
    run(1, 1, both_ways, model);
}

static void a_commit_wakes_a_reader_that_is_just_going_to_sleep(void **state) {
  (void)state;
  run_with_each_kind_of_sleep(
      true, (struct end){.to_send = 20000, .bytes_of = small_bytes, .takes_turns = true});
}

static void a_release_wakes_a_writer_that_lacks_cells(void **state) {
  (void)state;
  run_with_each_kind_of_sleep(false, (struct end){.to_send = 100000, .bytes_of = small_bytes});
}

static void a_release_wakes_a_writer_that_lacks_bytes(void **state) {
  (void)state;
  run_with_each_kind_of_sleep(false, (struct end){.to_send = 2000, .bytes_of = mixed_bytes});
}

static void a_release_wakes_a_zero_copy_sender(void **state) {
  (void)state;
  run_with_each_kind_of_sleep(
      false, (struct end){.to_send = 2000, .bytes_of = mixed_bytes, .zero_copy = true});
}

static void groups_on_many_threads_take_over_each_others_areas(void **state) {
  (void)state;
  struct end model = {
      .to_send = 500, .bytes_of = mixed_bytes, .takes_turns = true, .sleeps = SLEEPS_ON_FUTEX};
  run(0, MAX_PAIRS, true, model);
  model.takes_turns = false;
  run(0, MAX_PAIRS, true, model);
  model.zero_copy = true;
  run(0, MAX_PAIRS, true, model);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_commit_wakes_a_reader_that_is_just_going_to_sleep),
      cmocka_unit_test(a_release_wakes_a_writer_that_lacks_cells),
      cmocka_unit_test(a_release_wakes_a_writer_that_lacks_bytes),
      cmocka_unit_test(a_release_wakes_a_zero_copy_sender),
      cmocka_unit_test(groups_on_many_threads_take_over_each_others_areas),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
