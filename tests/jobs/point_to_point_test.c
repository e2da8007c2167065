/* Sends and receives: matching, progress and mistakes.
 * Labels: threads
 */
#include <stdlib.h>

#include "tests/support/bulk.h"
#include "tests/support/job.h"
#include "tests/support/usage.h"

/* More than any link or queue of unmatched messages holds. */
#define LARGE (4 * MI)

static int last_rank(const struct rank *self) { return self->ranks - 1; }

static void send_pattern(struct rank *self, size_t count, int peer, int tag, uint32_t salt) {
  uint32_t *values = pattern_create(count, salt);
  OK(mcclSendTagged(values, count, mcclUint32, peer, tag, self->comm, NULL));
  free(values);
}

static void receive_pattern(struct rank *self, size_t count, int peer, int tag, uint32_t salt) {
  uint32_t *values = allocate(count + 1, sizeof *values);
  mcclRecvStatus_t status = MCCL_RECV_STATUS_INITIALIZER;
  OK(mcclRecvTagged(values, count + 1, mcclUint32, peer, tag, &status, self->comm, NULL));
  CHECK(status.source == peer && status.tag == tag && status.count == count);
  pattern_check(values, count, salt);
  CHECK_EQUAL(values[count], 0);
  free(values);
}

static void messages_with_one_tag_arrive_in_order(struct rank *self) {
  static const size_t counts[] = {1, 0, 300 * KI + 1, 2, 5000, 0, 70 * KI, 3};
  for (uint32_t i = 0; i < 3 * LENGTH(counts); i++) {
    size_t count = counts[i % LENGTH(counts)];
    if (self->index == 0)
      for (int peer = 1; peer < self->ranks; peer++) send_pattern(self, count, peer, INT_MAX, i);
    else
      receive_pattern(self, count, 0, INT_MAX, i);
  }
}

static void small_messages_are_matched_by_tag(struct rank *self) {
  if (self->index != 0) {
    send_pattern(self, 10, 0, 1, 100);
    send_pattern(self, 20, 0, 2, 200);
    return;
  }
  for (int peer = 1; peer < self->ranks; peer++) {
    receive_pattern(self, 20, peer, 2, 200);
    receive_pattern(self, 10, peer, 1, 100);
  }
}

static void large_messages_are_matched_by_tag(struct rank *self) {
  if (self->index == 0) {
    receive_pattern(self, LARGE, last_rank(self), 2, 2);
    receive_pattern(self, LARGE, last_rank(self), 1, 1);
  } else if (self->index == last_rank(self)) {
    uint32_t *first = pattern_create(LARGE, 1), *second = pattern_create(LARGE, 2);
    OK(mcclGroupStart());
    OK(mcclSendTagged(first, LARGE, mcclUint32, 0, 1, self->comm, NULL));
    OK(mcclSendTagged(second, LARGE, mcclUint32, 0, 2, self->comm, NULL));
    OK(mcclGroupEnd());
    free(first);
    free(second);
  }
}

static size_t varied_count(int sender, uint32_t message) {
  return message % 10 == 9 ? 100 * KI : (size_t)sender + message;
}

static void any_source_gives_each_message_once_with_its_sender(struct rank *self) {
  enum { MESSAGES = 50, TAG = 7 };
  if (self->index != 0) {
    for (uint32_t i = 0; i < MESSAGES; i++)
      send_pattern(self, varied_count(self->index, i), 0, TAG, 1000 * (uint32_t)self->index + i);
    return;
  }
  uint32_t seen[JOB_MAX_RANKS] = {0};
  uint32_t *values = allocate(100 * KI, sizeof *values);
  for (int i = 0; i < MESSAGES * (self->ranks - 1); i++) {
    mcclRecvStatus_t status = MCCL_RECV_STATUS_INITIALIZER;
    OK(mcclRecvTagged(values, 100 * KI, mcclUint32, MCCL_ANY_SOURCE, TAG, &status, self->comm,
                      NULL));
    CHECK(status.source > 0 && status.source < self->ranks && status.tag == TAG);
    uint32_t message = seen[status.source]++;
    CHECK(message < MESSAGES);
    CHECK_EQUAL(status.count, varied_count(status.source, message));
    pattern_check(values, status.count, 1000 * (uint32_t)status.source + message);
  }
  free(values);
}

/* A distance of zero is a send to self. */
static void a_group_exchanges_with_every_rank(struct rank *self) {
  for (size_t count = 1; count <= MI; count *= KI)
    for (int distance = 0; distance < self->ranks; distance++) {
      int to = (self->index + distance) % self->ranks;
      int from = (self->index + self->ranks - distance) % self->ranks;
      uint32_t *out = pattern_create(count, (uint32_t)self->index),
               *in = allocate(count, sizeof *in);
      OK(mcclGroupStart());
      OK(mcclSend(out, count, mcclUint32, to, self->comm, NULL));
      OK(mcclRecv(in, count, mcclUint32, from, self->comm, NULL));
      OK(mcclGroupEnd());
      pattern_check(in, count, (uint32_t)from);
      free(out);
      free(in);
    }
}

static void a_send_to_self_is_a_copy(struct rank *self) {
  send_pattern(self, 10, self->index, 3, 42);
  receive_pattern(self, 10, self->index, 3, 42);
  mcclStream_t stream;
  OK(mcclStreamCreate(&stream));
  uint32_t *values = pattern_create(LARGE, 5);
  OK(mcclSend(values, LARGE, mcclUint32, self->index, self->comm, stream));
  receive_pattern(self, LARGE, self->index, 0, 5);
  OK(mcclStreamDestroy(stream));
  free(values);
}

static void an_unmatched_send_does_not_hold_up_collectives(struct rank *self) {
  mcclStream_t stream;
  OK(mcclStreamCreate(&stream));
  uint32_t *values = pattern_create(LARGE, 5);
  if (self->index != 0) OK(mcclSend(values, LARGE, mcclUint32, 0, self->comm, stream));
  for (uint32_t call = 0; call < 10; call++) OK(checked_all_reduce(self->comm, 10 * KI, call));
  for (int peer = 1; peer < self->ranks && self->index == 0; peer++)
    receive_pattern(self, LARGE, peer, 0, 5);
  OK(mcclStreamDestroy(stream));
  free(values);
}

/* The receiver looks for another tag all the while, so it has to set aside whatever comes. */
static void unmatched_data_is_bounded_and_the_sender_waits(struct rank *self) {
  const uint32_t messages = 8192;
  const size_t count = 2 * KI;
  _Atomic uint32_t *sent = self->shared;
  if (self->index == 1) {
    for (; *sent < messages; ++*sent) send_pattern(self, count, 0, 1, *sent);
    send_pattern(self, 1, 0, 2, 0);
    return;
  }
  mcclStream_t stream;
  uint32_t last;
  OK(mcclStreamCreate(&stream));
  OK(mcclRecvTagged(&last, 1, mcclUint32, 1, 2, NULL, self->comm, stream));
  for (uint32_t before = messages; before != *sent; sleep_seconds(0.2)) before = *sent;
  CHECK_BELOW(*sent * count * sizeof(uint32_t), 16 * MI);
  for (uint32_t i = 0; i < messages; i++) receive_pattern(self, count, 1, 1, i);
  OK(mcclStreamDestroy(stream));
}

static void a_message_larger_than_its_buffer_is_an_error(struct rank *self) {
  const size_t capacity = (size_t)self->job->variant, count = 2 * capacity;
  uint32_t *values = pattern_create(count, (uint32_t)self->index);
  if (self->index == 0) {
    FAILS(mcclRecvTagged(values, capacity, mcclUint32, 1, 0, NULL, self->comm, NULL),
          mcclInvalidUsage, "rank 1", TEXT("%zu", count), TEXT("%zu", capacity));
    pattern_fill(values, capacity, 0);
    pattern_check(values, count, 0);
  } else {
    /* A small send is done once it has left. */
    mcclResult_t result = mcclSendTagged(values, count, mcclUint32, 0, 0, self->comm, NULL);
    CHECK(result == mcclSuccess || result == mcclInvalidUsage);
  }
  rank_meet(self);
  free(values);
}

static void plain_send_and_receive_must_agree_on_the_count(struct rank *self) {
  uint32_t values[48] = {0};
  if (self->index == 0)
    FAILS(mcclRecv(values, 48, mcclUint32, 1, self->comm, NULL), mcclInvalidUsage, "rank 1", "48",
          "32");
  else
    mcclSend(values, 32, mcclUint32, 0, self->comm, NULL);
  rank_meet(self);
}

static void both_ends_must_agree_on_the_type(struct rank *self) {
  uint32_t values[8] = {0};
  if (self->index == 0)
    FAILS(mcclRecv(values, 8, mcclFloat32, 1, self->comm, NULL), mcclInvalidUsage, "rank 1",
          "float32", "uint32");
  else
    mcclSend(values, 8, mcclUint32, 0, self->comm, NULL);
  rank_meet(self);
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_ALL_TRANSPORTS(messages_with_one_tag_arrive_in_order, .ranks = 3),
      ON_ALL_TRANSPORTS(small_messages_are_matched_by_tag, .ranks = 3),
      ON_ALL_TRANSPORTS(large_messages_are_matched_by_tag, .ranks = 3),
      ON_ALL_TRANSPORTS(any_source_gives_each_message_once_with_its_sender, .ranks = 3),
      ON_ALL_TRANSPORTS(a_group_exchanges_with_every_rank, .ranks = 3),
      ON_SHM(a_send_to_self_is_a_copy, .ranks = 1),
      ON_ALL_TRANSPORTS(a_send_to_self_is_a_copy, .ranks = 3),
      ON_ALL_TRANSPORTS(an_unmatched_send_does_not_hold_up_collectives, .ranks = 3),
      ON_SHM_AND_UDP(unmatched_data_is_bounded_and_the_sender_waits, .ranks = 2),
      ON_SHM_AND_UDP(a_message_larger_than_its_buffer_is_an_error, .ranks = 2, .variant = 37),
      ON_SHM_AND_UDP(a_message_larger_than_its_buffer_is_an_error, .ranks = 2, .variant = 370001),
      ON_SHM_AND_UDP(plain_send_and_receive_must_agree_on_the_count, .ranks = 2),
      ON_SHM_AND_UDP(both_ends_must_agree_on_the_type, .ranks = 2),
  };
  return RUN_TESTS(tests, argc, argv);
}
