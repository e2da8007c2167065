/* Numbered messages of varying size on a link, checked as they arrive. Include after cmocka.h. */
#ifndef TESTS_UNIT_TRANSPORT_TRAFFIC_H
#define TESTS_UNIT_TRANSPORT_TRAFFIC_H

#include <string.h>

#include "transport/link.h"

enum { TRAFFIC_MESSAGE_BYTES = 60 << 10, TRAFFIC_MESSAGES = 8 };

#define TRAFFIC_CAPACITY ((struct link_capacity){TRAFFIC_MESSAGE_BYTES, TRAFFIC_MESSAGES})

struct traffic {
  struct link *link;
  uint64_t to_send, to_receive; /* in all */
  uint64_t sent, received;
  size_t fixed_bytes; /* 0 for sizes that vary */
};

static inline size_t traffic_bytes(const struct traffic *traffic, uint64_t number) {
  static const size_t sizes[] = {8, TRAFFIC_MESSAGE_BYTES, 0, 1384, 1385, 40, 4096, 33333, 1};
  return traffic->fixed_bytes ? traffic->fixed_bytes
                              : sizes[number % (sizeof sizes / sizeof *sizes)];
}

/* Each message is a part of one pattern, starting at an offset of its own. */
static inline const uint8_t *traffic_payload(uint64_t number) {
  static uint8_t pattern[2 * TRAFFIC_MESSAGE_BYTES];
  if (!pattern[0])
    for (uint32_t i = 0; i < sizeof pattern; i++) pattern[i] = ((i + 1) * 2654435761U) >> 24;
  return pattern + number * 7919 % TRAFFIC_MESSAGE_BYTES;
}

/* Alternates between the link's reserved buffer and its own, which it overwrites afterwards. */
static inline bool traffic_send_one(struct traffic *traffic) {
  static uint8_t own[TRAFFIC_MESSAGE_BYTES];
  uint64_t number = traffic->sent;
  size_t bytes = traffic_bytes(traffic, number);
  void *room = number < traffic->to_send ? link_reserve(traffic->link, bytes) : NULL;
  if (!room) return false;
  assert_int_equal((uintptr_t)room % 16, 0);
  void *payload = number % 2 ? room : own;
  memcpy(payload, traffic_payload(number), bytes);
  link_commit(traffic->link, &(struct link_header){{number, bytes, ~number}}, payload, bytes);
  memset(own, 0, bytes);
  traffic->sent++;
  return true;
}

static inline bool traffic_receive_one(struct traffic *traffic) {
  struct link_message message;
  if (traffic->received == traffic->to_receive || !link_peek(traffic->link, &message)) return false;
  uint64_t number = traffic->received++;
  size_t bytes = traffic_bytes(traffic, number);
  struct link_header header = {{number, bytes, ~number}};
  assert_memory_equal(message.header, &header, sizeof header);
  assert_int_equal(message.bytes, bytes);
  assert_int_equal((uintptr_t)message.payload % 16, 0);
  assert_int_equal(memcmp(message.payload, traffic_payload(number), bytes), 0);
  link_release(traffic->link);
  return true;
}

/* Returns whether anything moved. */
static inline bool traffic_step(struct traffic *traffic) {
  bool moved = false;
  while (traffic_receive_one(traffic) || traffic_send_one(traffic)) moved = true;
  return moved;
}

static inline bool traffic_is_done(const struct traffic *traffic) {
  return traffic->sent == traffic->to_send && traffic->received == traffic->to_receive;
}

#endif
