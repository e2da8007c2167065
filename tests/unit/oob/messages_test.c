/* The bytes of start-up: messages, control addresses and the unique id. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <arpa/inet.h>
#include <cmocka.h>

#include "mccl/bootstrap/unique_id.h"
#include "mccl/oob/messages.h"

static const struct message samples[] = {
    {MESSAGE_FAILURE, .failure = {mcclTimeout, .text = "late"}},
    {MESSAGE_HELLO, .hello = {HELLO_VERSION,
                              2,
                              {"node7", 311},
                              4,
                              1,
                              2,
                              65536,
                              5,
                              6,
                              ROLE_NEW_RANK,
                              true,
                              {.name = {7}}}},
    {MESSAGE_REFERRAL, .referral = {5, {{7}, 47001, 1, {{.v4 = {.sin_family = AF_INET}}}}}},
    {MESSAGE_MOVED, .rank = 0},
    {MESSAGE_WELCOME, .welcome = {{{9}}, true, -1, {.v4 = {.sin_family = AF_INET}}}},
    {MESSAGE_GOODBYE, .rank = 0},
    {MESSAGE_DEATH, .rank = MCCL_MAX_RANKS - 1},
    {MESSAGE_CLOSED_GROUPS, .closed = {3, {5, UINT32_MAX}}},
    {MESSAGE_REPORT, .report = {1, 2, 3, 4, 5, 6, 7, UINT64_MAX}},
    {MESSAGE_HANG_UP, .rank = 0},
    {MESSAGE_KEEP, .rank = 0},
    {MESSAGE_GROUP_LOST, .group = {7, 1, 0}},
    {MESSAGE_GROUP_FAILURE, .failure = {mcclRemoteError, "silent", true, 5}, .group = {1, 3, 1}},
    {MESSAGE_GROUP_FAILURE, .failure = {mcclTimeout, .text = "late"}, .group = {UINT64_MAX, 3, 1}},
    {MESSAGE_GROUP_LEFT, .group = {7, MCCL_MAX_RANKS - 1, 0}},
    {MESSAGE_CONSENSUS, .consensus = {.group = {PURPOSE_SHRINK, {{0x0f, 0, 1}}},
                                      .round = 3,
                                      .decided.late = {{2}},
                                      .ballot = 1,
                                      .accepted_ballot = -1}},
};

static void only_the_whole_message_parses_and_it_encodes_the_same(void **state) {
  (void)state;
  for (size_t i = 0; i < sizeof samples / sizeof *samples; i++) {
    uint8_t bytes[MESSAGE_MAX_BYTES] = {0}, again[MESSAGE_MAX_BYTES];
    size_t size = message_encode(&samples[i], bytes);
    struct message parsed;
    for (size_t other = 0; other <= size + 1; other++)
      assert_int_equal(message_parse(&parsed, bytes, other), other == size);
    assert_true(message_parse(&parsed, bytes, size));
    assert_int_equal(message_encode(&parsed, again), size);
    assert_memory_equal(again, bytes, size);
  }
}

static void what_other_versions_must_read_is_pinned(void **state) {
  (void)state;
  uint8_t bytes[MESSAGE_MAX_BYTES];
  const uint8_t failure[] = {1, 0, 0, 0, 8, 0, 4, 'l', 'a', 't', 'e'};
  assert_int_equal(message_encode(&samples[0], bytes), sizeof failure);
  assert_memory_equal(bytes, failure, sizeof failure);

  const uint8_t future_hello[] = {2, 0, 1, 0, 0, 0, 0, 0, 3, 0, 1, 'h', 0, 0, 1, 0, 0xaa, 0xbb};
  struct message parsed;
  assert_true(message_parse(&parsed, future_hello, sizeof future_hello));
  assert_int_equal(parsed.hello.version, 65536);
  assert_int_equal(parsed.hello.rank, 3);
  assert_string_equal(parsed.hello.process.host, "h");
  assert_int_equal(parsed.hello.process.pid, 256);
}

static void fields_out_of_range_are_refused(void **state) {
  (void)state;
  struct message parsed;
  assert_false(message_parse(&parsed, (uint8_t[]){MESSAGE_DEATH, 0, 0, 0x10, 0}, 5));
  assert_false(message_parse(&parsed, (uint8_t[]){MESSAGE_FAILURE, 0, 0, 0, 0, 0, 0}, 7));
  assert_false(message_parse(&parsed, (uint8_t[]){0xff}, 1));
  assert_false(message_parse(&parsed, (uint8_t[PART_MAX_BYTES + 2]){MESSAGE_GATHER_PART},
                             PART_MAX_BYTES + 2));
}

static struct endpoint fullest_endpoint(void) {
  struct endpoint endpoint = {.port = 47001};
  for (int i = 0; i < ENDPOINT_MAX_ADDRESSES; i++)
    endpoint_add(&endpoint, &(union address){.v6 = {.sin6_family = AF_INET6,
                                                    .sin6_addr.s6_addr = {0xfd, [15] = i + 1}}});
  assert_int_equal(endpoint.count, 5);
  return endpoint;
}

static void the_largest_control_address_and_id_fit(void **state) {
  (void)state;
  struct control_address address = {.process.pid = 1, .endpoint = fullest_endpoint()},
                         parsed_address;
  memset(address.process.host, 'h', HOST_NAME_BYTES - 1);
  uint8_t bytes[CONTROL_ADDRESS_BYTES];
  control_address_encode(&address, bytes);
  assert_true(control_address_parse(&parsed_address, bytes));
  assert_string_equal(parsed_address.process.host, address.process.host);

  struct unique_id id = {{{1, 2, 3}}, parsed_address.endpoint}, parsed_id;
  mcclUniqueId encoded;
  unique_id_encode(&id, &encoded);
  assert_int_equal(unique_id_parse(&parsed_id, &encoded), mcclSuccess);
  assert_memory_equal(&parsed_id.secret, &id.secret, SECRET_BYTES);
  assert_string_equal(endpoint_format(&parsed_id.endpoint).text,
                      endpoint_format(&address.endpoint).text);
}

static void a_blank_or_future_id_is_explained(void **state) {
  (void)state;
  struct unique_id id;
  assert_int_equal(unique_id_parse(&id, &(mcclUniqueId){{0}}), mcclInvalidArgument);
  assert_non_null(strstr(error_message(), "mcclGetUniqueId"));
  assert_int_equal(unique_id_parse(&id, &(mcclUniqueId){"MCCL\2"}), mcclInvalidArgument);
  assert_non_null(strstr(error_message(), "same version"));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(only_the_whole_message_parses_and_it_encodes_the_same),
      cmocka_unit_test(what_other_versions_must_read_is_pinned),
      cmocka_unit_test(fields_out_of_range_are_refused),
      cmocka_unit_test(the_largest_control_address_and_id_fit),
      cmocka_unit_test(a_blank_or_future_id_is_explained),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
