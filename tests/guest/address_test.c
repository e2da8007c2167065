/* Which addresses reach which, including kinds that soft-RoCE does not have. */
#include <arpa/inet.h>

#include "tests/support/job.h"
#include "transport/ports/verbs/verbs_address.h"

static struct verbs_address at(enum ibv_gid_type type, const char *gid, uint8_t prefix_bits) {
  struct verbs_address address = {.gid_type = type, .prefix_bits = prefix_bits, .lid = 7};
  CHECK_EQUAL(inet_pton(AF_INET6, gid, &address.gid), 1);
  return address;
}

static void only_roce_v2_is_routed(void **state) {
  (void)state;
  const enum ibv_gid_type ib = IBV_GID_TYPE_IB, v1 = IBV_GID_TYPE_ROCE_V1,
                          v2 = IBV_GID_TYPE_ROCE_V2;
  const struct {
    struct verbs_address from, to;
    enum port_reach reach;
  } cases[] = {
      {at(v2, "::ffff:10.0.0.1", 119), at(v2, "::ffff:10.0.1.1", 119), REACH_DIRECT},
      {at(v2, "::ffff:10.0.0.1", 120), at(v2, "::ffff:10.0.1.1", 120), REACH_ROUTED},
      {at(v1, "::ffff:10.0.0.1", 120), at(v1, "::ffff:10.0.1.1", 120), REACH_NONE},
      {at(v2, "::ffff:10.0.0.1", 120), at(v1, "::ffff:10.0.0.2", 120), REACH_NONE},
      {at(v2, "fd00::1", 64), at(v2, "fe80::1", 64), REACH_NONE},
      {at(ib, "fe80::1", 64), at(ib, "fe80::2", 64), REACH_DIRECT},
      {at(ib, "fec0::1", 64), at(ib, "fec0:0:0:1::1", 64), REACH_NONE},
      {at(ib, "fe80::1", 64), at(v2, "fe80::1", 64), REACH_NONE},
  };
  for (size_t i = 0; i < LENGTH(cases); i++)
    if (verbs_address_reach(&cases[i].from, &cases[i].to) != cases[i].reach) FAIL("case %zu", i);
}

static void travels_in_network_order(void **state) {
  (void)state;
  struct verbs_address address = at(IBV_GID_TYPE_IB, "fe80::1", 64);
  address.queue_pair = 0x010203;
  address.queue_key = 0x04050607;
  address.mtu = 4096;
  const uint8_t expected[PORT_ADDRESS_BYTES] = {0xFE, 0x80, [15] = 1, 0, 1,    2, 3, 4, 5,
                                                6,    7,    0,        7, 0x10, 0, 0, 64};
  struct port_address packed = verbs_address_pack(&address);
  assert_memory_equal(packed.bytes, expected, sizeof expected);
  struct verbs_address unpacked = verbs_address_unpack(&packed);
  CHECK_SAYS(verbs_address_format(&unpacked).text, "InfiniBand LID 7");
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(only_roce_v2_is_routed),
      cmocka_unit_test(travels_in_network_order),
  };
  return RUN_TESTS(tests, argc, argv);
}
