/* What crosses the network: how much, in what sizes, and nothing readable. */
#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/bulk.h"
#include "tests/support/job.h"

static const char secret[8] = "Payload!";

struct capture {
  size_t bytes, sightings, largest_frame, fragments;
};

/* On rail 0 of this rank's host, with room for all that a test sends. */
static int start_capture(void) {
  int capture = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, htons(ETH_P_ALL));
  int room = 256 << 20;
  if (capture < 0 || setsockopt(capture, SOL_SOCKET, SO_RCVBUFFORCE, &room, sizeof room) != 0)
    job_skip("no right to capture packets");
  struct sockaddr_ll rail = {.sll_family = AF_PACKET, .sll_ifindex = (int)if_nametoindex("rail0")};
  CHECK(bind(capture, (struct sockaddr *)&rail, sizeof rail) == 0);
  return capture;
}

static bool is_ipv4_fragment(const uint8_t *frame) {
  const uint8_t *flags_and_offset = frame + ETH_HLEN + 6;
  return (frame[12] << 8 | frame[13]) == ETH_P_IP &&
         (flags_and_offset[0] & 0x3f || flags_and_offset[1]);
}

static struct capture read_capture(int socket) {
  static uint8_t frame[1 << 17];
  struct capture capture = {0};
  for (ssize_t got; (got = recv(socket, frame, sizeof frame, MSG_DONTWAIT)) > 0;) {
    size_t bytes = (size_t)got;
    capture.bytes += bytes;
    capture.sightings += memmem(frame, bytes, secret, sizeof secret) != NULL;
    capture.fragments += is_ipv4_fragment(frame);
    if (bytes > capture.largest_frame) capture.largest_frame = bytes;
  }
  return capture;
}

static void send_secret_in_the_clear(int host) {
  int sender = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  struct sockaddr_in to = {AF_INET, htons(9), {inet_addr(TEXT("10.77.0.%d", host + 1))}, {0}};
  CHECK(sendto(sender, secret, sizeof secret, 0, (struct sockaddr *)&to, sizeof to) > 0);
  close(sender);
}

static void a_capture_holds_none_of_the_payload(struct rank *self) {
  const size_t largest = 256 * KI;
  int socket = start_capture();
  OK(rank_join(self, &self->comm, NULL));
  uint64_t *values = allocate(2 * largest, sizeof *values);
  for (size_t i = 0; i < 2 * largest; i++) memcpy(&values[i], secret, sizeof secret);
  for (size_t count = 1; count <= largest; count *= 64) {
    OK(mcclAllReduce(values, values, count, mcclUint64, mcclMax, self->comm, NULL));
    OK(self->index ? mcclSend(values, count, mcclUint64, 0, self->comm, NULL)
                   : mcclRecv(values, count, mcclUint64, 1, self->comm, NULL));
  }
  free(values);
  struct capture capture = read_capture(socket);
  CHECK(capture.bytes > 3 * largest * sizeof secret);
  CHECK_EQUAL(capture.sightings, 0);

  /* The capture would have seen it. */
  rank_meet(self);
  send_secret_in_the_clear(1 - self->index);
  CHECK(read_capture(socket).sightings > 0);
  close(socket);
}

static void shrink_one_ends_mtu(struct rank *self) {
  if (self->index == 1) testnet_run(self->network, 1, "ip link set rail0 mtu 1400");
}

static void shrink_the_switchs_mtu(struct rank *self) {
  if (self->index == 1) testnet_run(self->network, TESTNET_SWITCH, "ip link set port0-1 mtu 1500");
}

/* The variant is the least MTU on the way. */
static void packets_grow_to_what_the_path_carries(struct rank *self) {
  OK(checked_all_reduce(self->comm, 256 * KI, 0));
  int socket = start_capture();
  rank_meet(self);
  OK(checked_all_reduce(self->comm, 256 * KI, 1));
  struct capture capture = read_capture(socket);
  CHECK_EQUAL(capture.fragments, 0);
  CHECK(capture.largest_frame > (size_t)self->job->variant * 9 / 10);
  close(socket);
}

static void each_hosts_link_carries_an_all_reduce_once(struct rank *self) {
  const size_t count = 4 * MI;
  float *values = allocate(count, sizeof *values);
  for (size_t i = 0; i < count; i++) values[i] = (float)(i % 1000);
  OK(checked_all_reduce(self->comm, 64 * KI, 0));
  rank_meet(self);
  struct traffic before = testnet_traffic(0);
  rank_meet(self);
  OK(mcclAllReduce(values, values, count, mcclFloat32, mcclSum, self->comm, NULL));
  rank_meet(self);
  struct traffic after = testnet_traffic(0);
  for (size_t i = 0; i < count; i++) CHECK(values[i] == (float)(i % 1000 * (size_t)self->ranks));
  free(values);
  double message_bytes = (double)(count * sizeof *values);
  CHECK_BELOW((double)(after.sent_bytes - before.sent_bytes) / message_bytes, 1.1);
  CHECK_BELOW((double)(after.received_bytes - before.received_bytes) / message_bytes, 1.1);
}

#define JUMBO_FRAMES .ranks = 2, .network = {.rails = 1, .mtu = 9000, .single_packets = true}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_UDP(a_capture_holds_none_of_the_payload, .ranks = 2, .manual_start = true,
             .network.rails = 1),
      ON_UDP(packets_grow_to_what_the_path_carries, JUMBO_FRAMES, .variant = 9000),
      ON_UDP(packets_grow_to_what_the_path_carries, JUMBO_FRAMES, .variant = 1400,
             .prepare = shrink_one_ends_mtu),
      ON_UDP(packets_grow_to_what_the_path_carries, JUMBO_FRAMES, .variant = 1500,
             .prepare = shrink_the_switchs_mtu),
      ON_MIX(each_hosts_link_carries_an_all_reduce_once, .ranks = 8, .hosts = "00001111",
             .network = {.rails = 1, .single_packets = true}),
      ON_MIX(each_hosts_link_carries_an_all_reduce_once, .ranks = 8, .hosts = "01010101",
             .network = {.rails = 1, .single_packets = true}),
  };
  return RUN_TESTS(tests, argc, argv);
}
