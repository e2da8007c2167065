/* The bytes of docs/wire-format.md. The packets were computed from that page with Python's
 * `cryptography`, not with this code. */
#include <arpa/inet.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "tests/unit/hex.h"
#include "tests/unit/transport/pair.h"
#include "transport/ports/ip_address.h"

static const char DATA[] = "02040000101d000000000000030000000200000000000000000000000000ffff"
                           "0000000000000000aeef00834fd6e24040ef89f2b2be908c8b2d705684fb1a92"
                           "bf59abf1ef3a7fd1cc9267fd4f5ee7eecb679cac1f";
static const char ACK[] = "0201010000000000000000000000000000000000030000000100020040420000"
                          "0000000000000000e5117200f7907382c1dc889ab1f244d7d276d7c7d754280b";
static const char LATE_REPLY[] = "02bbcbedaf191a1b15161718212223240102030405060708090a0b0c0d0e0f10"
                                 "111213941d1e1f2008b20e2679f37b9a002c8bd345b70dae";

static void assert_bytes(const void *actual, size_t size, const char *hex) {
  struct bytes expected = from_hex(hex);
  assert_int_equal(size, expected.size);
  assert_memory_equal(actual, expected.data, size);
}

static void the_example_is_delivered_and_acknowledged(void **state) {
  (void)state;
  struct pair pair = {0};
  pair_open(&pair, 1, PROTOCOL_DEFAULTS);
  pair_connection(&pair, 1)->paths[0].urgent = false;
  pair_connection(&pair, 1)->paths[0].probe_ns = pair.now_ns;
  struct bytes data = from_hex(DATA);
  pair_inject(pair.ports[1][0], data.data, data.size);
  net_poll(pair.networks[1]);
  network_send_queued(pair.networks[1]);

  struct link_message message;
  assert_true(link_peek(pair.traffic[1][CHANNEL_POINT_TO_POINT].link, &message));
  assert_int_equal(message.header->words[2], 3);
  assert_bytes(message.payload, message.bytes, "68656c6c6f");
  const struct pair_port *port = pair.ports[0][0];
  assert_int_equal(port->tail, 1);
  assert_bytes(port->queue[0].bytes, port->queue[0].size, ACK);
  pair_close(&pair);
}

static void every_field_has_its_place_and_a_late_epoch_its_key(void **state) {
  (void)state;
  struct packet packet = {.kind = PACKET_REPLY,
                          .congested = true,
                          .rank = 0xfedcb,
                          .port = 11,
                          .packet_number = 0x04030201,
                          .ack_end = 0x08070605,
                          .ack_run = 0x0a09,
                          .timed = 0x0c0b,
                          .arrival_us = 0x0e0d,
                          .delay_us = 0x100f,
                          .grant = 0x1211,
                          .has_credit = true,
                          .credit_limit = 0x1413,
                          .credit_stream = 0x201f1e1d,
                          .stream = 0x24232221,
                          .probe = {0x1615, 0x1817, 0x1b1a19},
                          .ack_floor = 10};
  struct key_source source = {.secret = {{7}},
                              .stripe = 3,
                              .epoch_bits = PROTOCOL_DEFAULTS.epoch_bits,
                              .generation = aead_generation()};
  struct keyring keyring = {
      .source = &source, .sender = {0xfedcb, {0x11}}, .receiver = {0, {0x10}}};
  uint8_t datagram[PACKET_OVERHEAD_BYTES];
  packet_encode(&packet, datagram);
  assert_true(keyring_seal(&keyring, UINT64_C(0x504030201), datagram, "", 0));
  keyring_clear(&keyring);
  assert_bytes(datagram, sizeof datagram, LATE_REPLY);

  assert_true(packet_decode(&packet, datagram, sizeof datagram));
  packet_encode(&packet, datagram);
  assert_bytes(datagram, sizeof datagram, LATE_REPLY);
}

static void a_net_address_has_its_layout(void **state) {
  (void)state;
  union address v4 = {.v4 = {AF_INET, htons(47001), {htonl(0x0a000001)}, {0}}};
  union address v6 = {.v6 = {.sin6_family = AF_INET6, .sin6_port = htons(47002)}};
  assert_int_equal(inet_pton(AF_INET6, "fd00::1", &v6.v6.sin6_addr), 1);
  struct net_address_info net_address = {.salt = {0x10},
                                         .ports_named = true,
                                         .port_count = 2,
                                         .ports = {{PORT_UDP, 1472, 416, ip_address_pack(&v4)},
                                                   {PORT_UDP, 65488, 8192, ip_address_pack(&v6)}}};
  uint8_t bytes[NET_ADDRESS_BYTES];
  net_address_encode(&net_address, bytes);
  assert_bytes(bytes, 112,
               "0202010000000000000000000000000010000000000000000000000000000000"
               "0000c005a0010000"
               "0400b7990a000001000000000000000000000000000000000000000000000000"
               "0000002400200000"
               "0600b79afd000000000000000000000000000001000000000000000000000000");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_example_is_delivered_and_acknowledged),
      cmocka_unit_test(every_field_has_its_place_and_a_late_epoch_its_key),
      cmocka_unit_test(a_net_address_has_its_layout),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
