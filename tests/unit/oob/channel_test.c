#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <sys/socket.h>

#include <cmocka.h>

#include "mccl/oob/channel.h"
#include "transport/os/clock.h"
#include "transport/os/fork_guard.h"

enum { MOST_PIECES = 1 << 16 };

struct pair {
  struct channel *server, *client;
  int sockets[2];
  bool had_backlog, has_drained;
};

static void ask(void *context, struct channel *channel) {
  (void)context;
  channel_send(channel, &(struct message){.type = MESSAGE_GOODBYE});
}

/* The peer reads all that the socket holds before this handler returns. */
static void answer_at_length(void *context, const struct message *message) {
  (void)message;
  struct pair *pair = context;
  static uint8_t bytes[MESSAGE_MAX_PAYLOAD_BYTES];
  struct message piece = {MESSAGE_GATHER_RESULT, .payload = {bytes, sizeof bytes}};
  for (int i = 0; i < MOST_PIECES && !channel_has_backlog(pair->server); i++)
    channel_send(pair->server, &piece);
  pair->had_backlog = channel_has_backlog(pair->server);
  while (recv(pair->sockets[1], bytes, sizeof bytes, 0) > 0) continue;
}

static void note_drained(void *context) { ((struct pair *)context)->has_drained = true; }

static void forget_server(void *context, int why) {
  (void)why;
  ((struct pair *)context)->server = NULL;
}

static void forget_client(void *context, int why) {
  (void)why;
  ((struct pair *)context)->client = NULL;
}

static void a_backlog_that_comes_and_goes_in_one_turn_is_reported_as_drained(void **state) {
  (void)state;
  static const struct channel_handlers server = {
      .on_message = answer_at_length, .on_drained = note_drained, .on_end = forget_server};
  static const struct channel_handlers client = {.on_open = ask, .on_end = forget_client};
  const struct secret key = {{1}};
  const struct job_id job = {0};
  struct pair pair = {0};
  struct loop *loop;
  assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair.sockets), 0);
  fork_guard_hold();
  assert_int_equal(loop_open(&loop), mcclSuccess);
  pair.server = channel_open(loop, pair.sockets[0], HANDSHAKE_SERVER, &key, &job, &server, &pair);
  pair.client = channel_open(loop, pair.sockets[1], HANDSHAKE_CLIENT, &key, &job, &client, &pair);
  mcclResult_t result = loop_run(loop, &pair.has_drained, clock_now_ns() + 30 * NS_PER_S);
  channel_close(pair.server);
  channel_close(pair.client);
  loop_close(loop);
  fork_guard_release();
  assert_int_equal(result, mcclSuccess);
  assert_true(pair.had_backlog);
  assert_true(pair.has_drained);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_backlog_that_comes_and_goes_in_one_turn_is_reported_as_drained),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
