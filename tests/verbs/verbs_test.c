/* The verbs port on the stand-in for libibverbs. Each test has a process of its own. */
#include <errno.h>
#include <mccl_status.h>
#include <pthread.h>

#include "tests/support/bulk.h"
#include "tests/support/job.h"
#include "tests/support/ports.h"
#include "tests/verbs/stand_in.h"
#include "transport/net/network_private.h"
#include "transport/ports/verbs/verbs.h"
#include "transport/ports/verbs/verbs_address.h"

enum { OWN_PORT = 1, OTHER_PORT = 2 };

static struct port *open_port(void) {
  struct port *port = NULL;
  struct error_text reason;
  if (!verbs_open(&(struct verbs_options){.gid_index = -1}, &port, 1, &reason))
    FAIL("%s", reason.text);
  return port;
}

/* Returns how many descriptors the port then sleeps on. */
static int work_until_idle(struct port *port) {
  struct pollfd fds[PORT_MAX_DESCRIPTORS];
  struct port_arrival arrival;
  for (int i = 0; i < 100; i++) {
    port->ops->receive(port, &arrival);
    int count = port->ops->prepare_sleep(port, fds);
    if (count >= 0 && poll(fds, count, 0) == 0) return count;
  }
  FAIL("the port never becomes idle");
}

/* The event alone must wake the port, since no completion tells of this failure. */
static void break_pair(struct port *port, uint32_t number) {
  struct pollfd fds[PORT_MAX_DESCRIPTORS];
  int count = port->ops->prepare_sleep(port, fds);
  stand_in_break_pair(number);
  CHECK(count > 0 && poll(fds, count, 0) == 1);
  work_until_idle(port);
}

static void a_failed_pair_is_reset_or_else_replaced(struct rank *self) {
  stand_in.cannot_reset = self->job->variant;
  struct port *a = open_port(), *b = open_port();
  exchange(a, b, 1000);
  for (int failures = 1; failures <= 2; failures++) {
    break_pair(b, stand_in.pairs_created);
    CHECK_EQUAL(stand_in.pairs_created, 2 + (stand_in.cannot_reset ? failures : 0));
    for (int i = 0; i < 2; i++) { /* announcements are a tenth of a second apart */
      sleep_seconds(0.06);
      work_until_idle(b);
      work_until_idle(a);
    }
    exchange(a, b, 1000);
  }
  CHECK_EQUAL(stand_in.unacknowledged_events, 0);
  close_both(a, b);
}

static void a_pair_that_cannot_restart_waits_for_its_link(struct rank *self) {
  (void)self;
  struct port *a = open_port(), *b = open_port();
  exchange(a, b, 100);
  stand_in.is_down = true;
  stand_in_raise(IBV_EVENT_PORT_ERR, OTHER_PORT);
  work_until_idle(a);
  CHECK_EQUAL(a->send_error, 0);
  stand_in_raise(IBV_EVENT_PORT_ERR, OWN_PORT);
  work_until_idle(a);
  CHECK_EQUAL(a->send_error, ENETDOWN);
  work_until_idle(b);
  break_pair(b, 2);
  stand_in.is_down = false;
  stand_in_raise(IBV_EVENT_PORT_ACTIVE, OWN_PORT);
  work_until_idle(b);
  work_until_idle(a);
  exchange(a, b, 100);
  close_both(a, b);
}

static void a_device_that_fails_is_named_and_left_alone(struct rank *self) {
  (void)self;
  struct port *port = open_port();
  stand_in_raise(IBV_EVENT_DEVICE_FATAL, 0);
  CHECK_EQUAL(work_until_idle(port), 0);
  CHECK_EQUAL(port->send_error, ENODEV);
  send_to(port, &port->address, 0, 100, 1, 0);
  CHECK_EQUAL(stand_in.datagrams_delivered, 0);
  port->ops->close(port);
}

static void a_gid_that_moves_to_another_index_is_followed(struct rank *self) {
  (void)self;
  struct port *a = open_port(), *b = open_port();
  exchange(a, b, 100);
  stand_in.gids[2] = stand_in.gids[0];
  stand_in.gids[0] = NULL;
  stand_in_raise(IBV_EVENT_GID_CHANGE, OWN_PORT);
  work_until_idle(a);
  work_until_idle(b);
  exchange(a, b, 100);
  CHECK_EQUAL(stand_in.latest_handle.grh.sgid_index, 2);
  close_both(a, b);
}

static void a_grh_is_sent_only_if_either_end_needs_one(struct rank *self) {
  stand_in.is_infiniband = true;
  stand_in.gids[0] = "fe80::1";
  struct port *a = open_port();
  stand_in.needs_grh = self->job->variant;
  struct port *b = open_port();
  exchange(a, b, 100);
  CHECK_EQUAL(stand_in.latest_handle.is_global, stand_in.needs_grh);
  close_both(a, b);
}

static void the_gid_of_this_namespace_is_preferred(struct rank *self) {
  (void)self;
  stand_in.gids[0] = "::ffff:192.0.2.1"; /* reserved for documentation, so no host has these */
  stand_in.gids[1] = "::ffff:127.0.0.1";
  stand_in.gids[2] = "::ffff:192.0.2.2";
  struct port *port = open_port();
  CHECK_SAYS(port->ops->format(&port->address).text, "127.0.0.1");
  port->ops->close(port);
}

struct threaded_rank {
  mcclUniqueId id;
  int index;
  mcclStatus_t status;
};

static void *sum_and_leave(void *argument) {
  struct threaded_rank *rank = argument;
  mcclComm_t comm;
  OK(mcclCommInitRank(&comm, 2, rank->id, rank->index));
  OK(checked_all_reduce(comm, 256 * KI, 0));
  rank->status.size = sizeof rank->status;
  OK(mcclCommGetStatus(comm, &rank->status));
  OK(mcclCommDestroy(comm));
  return NULL;
}

/* Two ranks are threads, because the stand-in's device is private to a process. */
static mcclStatus_t run_two_ranks(void) {
  struct threaded_rank first = {.index = 0}, second = {.index = 1};
  OK(mcclGetUniqueId(&first.id));
  second.id = first.id;
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, sum_and_leave, &second) == 0);
  sum_and_leave(&first);
  pthread_join(thread, NULL);
  return first.status;
}

static void the_class_and_the_level_reach_the_device(struct rank *self) {
  (void)self;
  CHECK_EQUAL(run_two_ranks().verbsPeers, 1);
  CHECK_EQUAL(stand_in.latest_handle.grh.traffic_class, 104 | 2); /* with ECN's ECT(0) */
  CHECK_EQUAL(stand_in.latest_handle.sl, 5);
}

static void auto_uses_verbs_unless_they_are_disabled(struct rank *self) {
  bool disabled = self->job->variant;
  mcclStatus_t status = run_two_ranks();
  CHECK_EQUAL(status.shmPeers, 0);
  CHECK_EQUAL(stand_in.datagrams_delivered == 0, disabled);
}

static void tcp_takes_no_port_from_verbs_or_udp(struct rank *self) {
  (void)self;
  stand_in.extra_ports = MAX_PORTS;
  struct network_inbox inbox;
  network_inbox_init(&inbox, 0, 2, &(struct secret){{7}});
  struct network_options options = {.ranks = 2,
                                    .kind = NETWORK_AUTO,
                                    .gid_index = -1,
                                    .one_machine = true,
                                    .tcp_port = 1,
                                    .owner.inbox = &inbox};
  struct net_address address;
  struct error_text reason;
  struct network *network = network_open(&options, &address, &reason);
  if (!network) FAIL("%s", reason.text);
  struct net_address_info listed;
  CHECK(net_address_decode(&listed, address.bytes));
  int counts[PORT_KINDS] = {0};
  for (unsigned i = 0; i < listed.port_count; i++) counts[listed.ports[i].kind]++;
  CHECK_EQUAL(counts[PORT_VERBS], 11);
  CHECK_EQUAL(counts[PORT_UDP], 1);
  CHECK_EQUAL(counts[PORT_TCP], 1);
  transport_close(network_transport(network));
  network_inbox_free(&inbox);
}

#define ALONE(test, ...)                                                                           \
  JOB_ENTRY(#test " " #__VA_ARGS__, .body = test, .ranks = 1, .manual_start = true, __VA_ARGS__)

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ALONE(a_failed_pair_is_reset_or_else_replaced, .variant = false),
      ALONE(a_failed_pair_is_reset_or_else_replaced, .variant = true),
      ALONE(a_pair_that_cannot_restart_waits_for_its_link, ),
      ALONE(a_device_that_fails_is_named_and_left_alone, ),
      ALONE(a_gid_that_moves_to_another_index_is_followed, ),
      ALONE(a_grh_is_sent_only_if_either_end_needs_one, .variant = false),
      ALONE(a_grh_is_sent_only_if_either_end_needs_one, .variant = true),
      ALONE(the_gid_of_this_namespace_is_preferred, ),
      ALONE(tcp_takes_no_port_from_verbs_or_udp, ),
      ALONE(the_class_and_the_level_reach_the_device,
            .settings = "MCCL_TRANSPORT=verbs MCCL_IB_HCA=card:1 MCCL_IB_TC=105 MCCL_IB_SL=5"),
      ALONE(auto_uses_verbs_unless_they_are_disabled,
            .settings = "MCCL_TRANSPORT=auto MCCL_SHM_DISABLE=1"),
      ALONE(auto_uses_verbs_unless_they_are_disabled, .variant = true,
            .settings = "MCCL_TRANSPORT=auto MCCL_SHM_DISABLE=1 MCCL_IB_DISABLE=1"),
  };
  return RUN_TESTS(tests, argc, argv);
}
