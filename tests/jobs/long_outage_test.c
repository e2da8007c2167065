/* Outages that are shorter than the timeout. These tests mostly sleep, and take over a minute.
 * Labels: slow
 */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/outage.h"

static const char *read_errors(int file) {
  static char text[4096];
  ssize_t size = pread(file, text, sizeof text - 1, 0);
  CHECK(size >= 0);
  text[size] = '\0';
  return text;
}

static void a_job_warns_once_and_rides_out_the_outage(struct rank *self) {
  int file = open(TEXT("%s/errors.%d", self->directory, self->index), O_RDWR | O_CREAT, 0600);
  int errors = dup(STDERR_FILENO);
  CHECK(file >= 0 && errors >= 0);
  mcclComm_t child;
  OK(mcclCommSplit(self->comm, 0, 0, &child, NULL));
  dup2(file, STDERR_FILENO);
  double start = seconds_now();
  rank_meet(self);
  if (self->index == 2) unplug_own_host(self);
  while (!*read_errors(file)) sleep_seconds(0.05);
  double waited = seconds_now() - start;
  sleep_seconds(1);
  rank_meet(self);
  if (self->index == 2) plug_in_own_host(self);
  mcclResult_t result = checked_all_reduce(self->comm, OUTAGE_COUNT, 1);
  dup2(errors, STDERR_FILENO);
  OK(result);
  CHECK(waited >= 30);
  const char *text = read_errors(file);
  /* To rank 2 both other hosts are silent, and either may reach the limit first. */
  CHECK_SAYS(text,
             self->index == 2 ? "(10.77.0.1:|(10.77.0.2:" : "(10.77.0.3:", "MCCL_HOST_TIMEOUT");
  CHECK(strchr(text, '\n') == strrchr(text, '\n'));
  OK(mcclCommDestroy(child));
}

/* Rank 0 needs no answer to finish its send, so it ends in the middle of the outage. Returns how
 * long its destroy took. */
static double send_and_destroy_in_an_outage(struct rank *self) {
  OK(mcclBarrier(self->comm, NULL));
  rank_meet(self);
  if (self->index == 1) unplug_own_host(self);
  sleep_seconds(7);
  rank_meet(self);
  if (self->index == 1) return 0;
  OK(mcclSend(&self->ranks, 1, mcclInt, 1, self->comm, NULL));
  *(_Atomic bool *)self->shared = true;
  double start = rank_clock(self);
  OK(mcclCommDestroy(self->comm));
  self->comm = NULL;
  return rank_clock(self) - start;
}

static void a_last_message_arrives_once_the_host_returns(struct rank *self) {
  send_and_destroy_in_an_outage(self);
  if (self->index == 0) return;
  sleep_seconds(2.5);
  plug_in_own_host(self);
  int value = 0;
  OK(mcclRecv(&value, 1, mcclInt, 0, self->comm, NULL));
  CHECK_EQUAL(value, self->ranks);
}

static void destroy_gives_up_on_a_host_that_stays_silent(struct rank *self) {
  CHECK_BELOW(send_and_destroy_in_an_outage(self), 15);
  if (self->index == 1) rank_await_end(self, 0);
}

static int has_sent(void *flag) { return *(_Atomic bool *)flag; }

static void an_interrupt_ends_the_wait_for_a_silent_host(struct rank *self) {
  mcclConfig_t config = MCCL_CONFIG_INITIALIZER;
  config.interrupted = has_sent;
  config.interruptContext = self->shared;
  OK(rank_join(self, &self->comm, &config));
  CHECK_BELOW(send_and_destroy_in_an_outage(self), 6);
  if (self->index == 1) rank_await_end(self, 0);
}

/* TCP is still backing off when rank 0 leaves, and resets the connection if rank 2 is the first to
 * try again. Rank 2 is stopped meanwhile, so a new connection to it is slow to open. */
static void a_rank_that_leaves_after_an_outage_is_not_dead(struct rank *self) {
  rank_meet(self);
  if (self->index == 2) unplug_own_host(self);
  sleep_seconds(4.3);
  rank_meet(self);
  if (self->index == 2) plug_in_own_host(self);
  OK(checked_all_reduce(self->comm, OUTAGE_COUNT, 1));
  rank_meet(self);
  if (self->index == 2) rank_stop_after(self, 0, 0.4);
  if (self->index == 0) {
    rank_await_stop(self, 2);
    return;
  }
  sleep_seconds(5);
  mcclResult_t state;
  OK(mcclCommGetAsyncError(self->comm, &state));
  OK(state);
}

/* The kernel ends the loss by itself, so a slow test cannot make it longer. Meanwhile rank 1 asks
 * why its message is late, and a closed socket would answer with a reset. */
static void a_goodbye_that_is_lost_is_sent_again(struct rank *self) {
  int value;
  if (self->index == 0)
    testnet_run(self->network, 1,
                "nft 'table ip loss { set from { type ipv4_addr; flags timeout; "
                "elements = { 10.77.0.1 timeout 500ms }; }; chain in { "
                "type filter hook input priority 0; ip saddr @from tcp flags psh drop; }; }'");
  rank_meet(self);
  if (self->index == 1)
    FAILS(mcclRecv(&value, 1, mcclInt, 0, self->comm, NULL), mcclRemoteError, "rank 0 has left");
}

#define HOSTS .network.rails = 1, .settings = "MCCL_TIMEOUT=600"

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_UDP(a_job_warns_once_and_rides_out_the_outage, .ranks = 3, HOSTS),
      ON_UDP(a_last_message_arrives_once_the_host_returns, .ranks = 2, HOSTS),
      ON_UDP(destroy_gives_up_on_a_host_that_stays_silent, .ranks = 2, HOSTS),
      ON_UDP(an_interrupt_ends_the_wait_for_a_silent_host, .ranks = 2, .manual_start = true, HOSTS),
      ON_UDP(a_rank_that_leaves_after_an_outage_is_not_dead, .ranks = 3, HOSTS),
      ON_UDP(a_goodbye_that_is_lost_is_sent_again, .ranks = 2, HOSTS),
  };
  return RUN_TESTS(tests, argc, argv);
}
