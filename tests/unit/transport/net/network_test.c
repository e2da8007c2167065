/* Networks on real sockets, all driven by one thread. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "tests/support/networks.h"
#include "tests/unit/transport/traffic.h"
#include "transport/os/clock.h"
#include "transport/ports/ip_address.h"
#include "transport/ports/udp/udp.h"

enum { MAX_RANKS = 8, COMMON_BUFFER_BYTES = 212992 };

#define TIMEOUT_NS (60 * NS_PER_S)

struct job {
  int ranks;
  struct network *networks[MAX_RANKS];
  struct link_group *groups[MAX_RANKS];
  struct net_address net_addresses[MAX_RANKS];
  struct traffic traffic[MAX_RANKS][MAX_RANKS];
};

static struct network_options options_for(int rank, int ranks) {
  return (struct network_options){
      .rank = rank, .ranks = ranks, .kind = NETWORK_UDP, .interfaces = "lo", .one_machine = true};
}

static void join_all(struct job *job) {
  struct error_text reason;
  for (int rank = 0; rank < job->ranks; rank++) {
    assert_non_null(job->networks[rank]);
    job->groups[rank] = net_open_group(job->networks[rank], 0, TRAFFIC_CAPACITY);
    assert_true(
        network_join(job->networks[rank], &(struct secret){{7}}, job->net_addresses, &reason));
  }
}

static void open_all(struct job *job) {
  struct error_text reason;
  for (int rank = 0; rank < job->ranks; rank++) {
    struct network_options options = options_for(rank, job->ranks);
    job->networks[rank] = network_open(&options, &job->net_addresses[rank], &reason);
  }
  join_all(job);
}

/* On loopback's address of that family, as if its frames were Ethernet's. */
static void build_all(struct job *job, sa_family_t family, int buffer_bytes) {
  struct interface list[8];
  struct error_text reason;
  int index = interfaces_list("=lo", list, 8, &reason) - 1;
  while (index >= 0 && list[index].address.any.sa_family != family) index--;
  if (index < 0) skip();
  list[index].mtu = 1500;
  for (int rank = 0; rank < job->ranks; rank++) {
    struct network_parts parts = {.port_count = 1, .limits = PROTOCOL_DEFAULTS};
    parts.ports[0] =
        udp_open(&list[index], &(struct udp_options){.buffer_bytes = buffer_bytes}, &reason);
    assert_non_null(parts.ports[0]);
    struct network_options options = options_for(rank, job->ranks);
    job->networks[rank] = network_build(&options, &parts, &job->net_addresses[rank], &reason);
  }
  join_all(job);
}

static void close_all(struct job *job) {
  for (int rank = 0; rank < job->ranks; rank++) net_close(job->networks[rank]);
}

static void plan(struct job *job, int from, int to, uint64_t messages) {
  job->traffic[from][to].link = net_open_link(job->groups[from], to, 0, CHANNEL_COLLECTIVE);
  job->traffic[to][from].link = net_open_link(job->groups[to], from, 0, CHANNEL_COLLECTIVE);
  job->traffic[from][to].to_send += messages;
  job->traffic[to][from].to_receive += messages;
}

static void run(struct job *job) {
  uint64_t deadline_ns = clock_now_ns() + TIMEOUT_NS;
  for (bool done = false; !done;) {
    assert_true(clock_now_ns() < deadline_ns);
    done = true;
    for (int rank = 0; rank < job->ranks; rank++) {
      net_poll(job->networks[rank]);
      for (int peer = 0; peer < job->ranks; peer++) {
        traffic_step(&job->traffic[rank][peer]);
        done &= traffic_is_done(&job->traffic[rank][peer]);
      }
      network_send_queued(job->networks[rank]);
      done &= net_is_settled(job->networks[rank]);
    }
  }
}

static void every_pair_exchanges_messages(void **state) {
  (void)state;
  struct job job = {.ranks = 4};
  open_all(&job);
  for (int from = 0; from < job.ranks; from++)
    for (int to = 0; to < job.ranks; to++)
      if (from != to) plan(&job, from, to, 300);
  run(&job);
  struct error_text reason;
  assert_true(net_reaches(job.networks[0], 3, &reason));
  assert_string_equal(net_kind_name(job.networks[0], 3), "udp");
  assert_int_equal(network_read_counters(job.networks[0]).rejected, 0);
  close_all(&job);
}

static void ipv6_carries_messages(void **state) {
  (void)state;
  struct job job = {.ranks = 2};
  build_all(&job, AF_INET6, 0);
  plan(&job, 0, 1, 200);
  plan(&job, 1, 0, 200);
  run(&job);
  close_all(&job);
}

static void seven_senders_do_not_overrun_a_small_buffer(void **state) {
  (void)state;
  struct job job = {.ranks = 8};
  build_all(&job, AF_INET, COMMON_BUFFER_BYTES);
  for (int from = 1; from < job.ranks; from++) plan(&job, from, 0, 300);
  run(&job);
  for (int from = 1; from < job.ranks; from++)
    assert_int_equal(network_read_counters(job.networks[from]).retransmissions, 0);
  close_all(&job);
}

static void stray_datagrams_are_counted_and_make_no_peer(void **state) {
  (void)state;
  struct job job = {.ranks = 2};
  open_all(&job);
  union address target = ip_address_unpack(&job.networks[0]->endpoint.ports[0]->address);
  int outsider = socket(target.any.sa_family, SOCK_DGRAM, 0);
  static const uint8_t junk[20000] = {PACKET_VERSION, PACKET_PROBE, 1};
  static const size_t sizes[] = {0, 1, PACKET_OVERHEAD_BYTES, 1000, sizeof junk};
  const size_t count = sizeof sizes / sizeof *sizes;
  for (size_t i = 0; i < count; i++)
    assert_int_equal(sendto(outsider, junk, sizes[i], 0, &target.any, address_size(&target)),
                     sizes[i]);
  close(outsider);
  uint64_t deadline_ns = clock_now_ns() + TIMEOUT_NS;
  while (network_read_counters(job.networks[0]).rejected < count && clock_now_ns() < deadline_ns)
    assert_false(net_poll(job.networks[0]));
  assert_int_equal(network_read_counters(job.networks[0]).rejected, count);
  assert_null(job.networks[0]->first_peer);
  close_all(&job);
}

static void a_sleeper_wakes_for_a_packet(void **state) {
  (void)state;
  struct job job = {.ranks = 2};
  open_all(&job);
  plan(&job, 0, 1, 1);
  run(&job);
  while (net_poll(job.networks[0]) || net_poll(job.networks[1])) {
  }
  struct pollfd fds[TRANSPORT_MAX_DESCRIPTORS];
  uint64_t deadline_ns;
  int count = net_prepare_sleep(job.networks[1], fds, &deadline_ns);
  plan(&job, 0, 1, 1);
  assert_true(traffic_send_one(&job.traffic[0][1]));
  network_send_queued(job.networks[0]);
  assert_int_equal(poll(fds, count, TIMEOUT_NS / NS_PER_MS), 1);
  close_all(&job);
}

static void a_peer_that_never_answers_is_named(void **state) {
  (void)state;
  struct job job = {.ranks = 2};
  open_all(&job);
  plan(&job, 0, 1, 0);
  net_poll(job.networks[0]);
  struct error_text reason;
  assert_false(net_reaches(job.networks[0], 1, &reason));
  assert_non_null(strstr(reason.text, "rank 1 ("));
  assert_non_null(strstr(reason.text, "MCCL_PORT_RANGE"));
  close_all(&job);
}

static void bad_ranks_and_addresses_are_refused(void **state) {
  (void)state;
  struct error_text reason;
  struct net_address net_addresses[2] = {0};
  struct network_options options = options_for(2, 2);
  assert_null(network_open(&options, net_addresses, &reason));
  options.rank = 0;
  struct network *network = network_open(&options, net_addresses, &reason);
  assert_false(network_join(network, &(struct secret){{0}}, net_addresses, &reason));
  assert_non_null(strstr(reason.text, "rank 1"));
  net_addresses[1] = net_addresses[0];
  assert_true(network_join(network, &(struct secret){{0}}, net_addresses, &reason));
  struct link_group *group = net_open_group(network, INT32_MAX, TRAFFIC_CAPACITY);
  assert_null(net_open_link(group, 0, 0, CHANNEL_COLLECTIVE));
  assert_null(net_open_link(group, -1, 0, CHANNEL_COLLECTIVE));
  assert_null(net_open_link(group, 1, 1U << 31, CHANNEL_COLLECTIVE));
  assert_null(net_open_group(network, 1U << 31, TRAFFIC_CAPACITY));
  assert_null(net_open_group(network, INT32_MAX, TRAFFIC_CAPACITY));
  assert_null(net_open_group(network, 1, (struct link_capacity){64, 0}));
  net_close(network);
}

/* The connection has no cipher yet, so the child would derive its parent's first key. */
static void a_forked_child_sends_nothing_on_a_new_connection(void **state) {
  (void)state;
  static struct job job = {.ranks = 2};
  open_all(&job);
  struct network *network = job.networks[0];
  assert_non_null(net_open_link(job.groups[0], 1, 0, CHANNEL_COLLECTIVE));
  pid_t child = fork();
  net_poll(network);
  bool sent = network_read_counters(network).packets_sent > 0;
  if (child == 0) _exit(sent);
  int status = -1;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(status, 0);
  assert_true(sent);
  for (int rank = 0; rank < job.ranks; rank++) net_close(job.networks[rank]);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_pair_exchanges_messages),
      cmocka_unit_test(ipv6_carries_messages),
      cmocka_unit_test(seven_senders_do_not_overrun_a_small_buffer),
      cmocka_unit_test(stray_datagrams_are_counted_and_make_no_peer),
      cmocka_unit_test(a_sleeper_wakes_for_a_packet),
      cmocka_unit_test(a_peer_that_never_answers_is_named),
      cmocka_unit_test(bad_ranks_and_addresses_are_refused),
      cmocka_unit_test(a_forked_child_sends_nothing_on_a_new_connection),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
