/* Connections and datagrams that do not belong to the job. They go to the ports of host 0, in a
 * test network where nothing else listens. */
#include <arpa/inet.h>
#include <mccl_status.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/bulk.h"
#include "tests/support/draw.h"
#include "tests/support/job.h"

enum {
  FIRST_PORT = 47000,
  PORTS = 10,
  SILENT_CONNECTIONS = 200,
  JUNK_MESSAGES = 30,
  JUNK_WORDS = 175
};
#define PORT_RANGE "MCCL_PORT_RANGE=47000-47009"

/* -1 if nothing listens there. */
static int connect_to_host_0(int type, int port) {
  struct sockaddr_in to = {AF_INET, htons((uint16_t)port), {inet_addr("10.77.0.1")}, {0}};
  int stray = socket(AF_INET, type | SOCK_CLOEXEC, 0);
  CHECK(stray >= 0);
  if (connect(stray, (struct sockaddr *)&to, sizeof to) == 0) return stray;
  close(stray);
  return -1;
}

static void send_junk(int type, int port, uint64_t *state) {
  int stray = connect_to_host_0(type, port);
  if (stray < 0) return;
  uint64_t junk[JUNK_WORDS];
  for (size_t i = 0; i < LENGTH(junk); i++) junk[i] = draw(state);
  send(stray, junk, draw_size(state, 11) % sizeof junk, MSG_NOSIGNAL);
  close(stray);
}

/* The silent connections stay open until the rank exits. Returns how many there are. */
static int disturb(int port) {
  uint64_t state = (uint64_t)port;
  for (int i = 0; i < JUNK_MESSAGES; i++) {
    send_junk(SOCK_STREAM, port, &state);
    send_junk(SOCK_DGRAM, port, &state);
  }
  int silent = 0;
  while (silent < SILENT_CONNECTIONS && connect_to_host_0(SOCK_STREAM, port) >= 0) silent++;
  return silent;
}

/* A rank's standard error is a file. */
static void await_log(const char *phrase) {
  char log[4096] = "";
  while (pread(STDERR_FILENO, log, sizeof log - 1, 0) >= 0 && !strstr(log, phrase))
    sleep_seconds(0.01);
  CHECK_SAYS(log, phrase);
}

static void await_rejected_packets(mcclComm_t comm, uint64_t count) {
  mcclStatus_t status = MCCL_STATUS_INITIALIZER;
  for (; status.rejectedPackets < count; sleep_seconds(0.01)) OK(mcclCommGetStatus(comm, &status));
}

static void strays_do_not_delay_start_up(struct rank *self) {
  setenv("MCCL_DEBUG", "info", 1);
  if (self->index == 1)
    while (disturb(FIRST_PORT) == 0) sleep_seconds(0.01);
  double start = rank_clock(self);
  OK(mcclCommInitFromEnv(&self->comm, NULL));
  OK(checked_all_reduce(self->comm, 100 * KI, 0));
  if (self->index == 1) CHECK_BELOW(rank_clock(self) - start, 2);
  if (self->index == 0) await_log("stray connections");
}

static void strays_do_not_disturb_a_running_job(struct rank *self) {
  OK(checked_all_reduce(self->comm, 100 * KI, 0));
  if (self->index == 1) {
    int silent = 0;
    for (int port = FIRST_PORT; port < FIRST_PORT + PORTS; port++) silent += disturb(port);
    CHECK(silent > 0);
  }
  double start = rank_clock(self);
  OK(checked_all_reduce(self->comm, 100 * KI, 1));
  if (self->index == 1) CHECK_BELOW(rank_clock(self) - start, 2);
  if (self->index == 0) await_rejected_packets(self->comm, JUNK_MESSAGES);
}

/* Rank 0's new communicator takes the port of its old one, to which rank 1 is still resending. */
static void packets_of_an_earlier_communicator_are_ignored(struct rank *self) {
  uint32_t values[100];
  mcclComm_t old = self->comm;
  if (self->index == 0) OK(mcclCommDestroy(old));
  rank_meet(self);
  pattern_fill(values, 100, 1);
  if (self->index == 1) OK(mcclSend(values, 100, mcclUint32, 0, old, NULL));
  OK(rank_join(self, &self->comm, NULL));
  if (self->index == 0) {
    await_rejected_packets(self->comm, 1);
    rank_meet(self);
    OK(mcclRecv(values, 100, mcclUint32, 1, self->comm, NULL));
    pattern_check(values, 100, 2);
    return;
  }
  rank_meet(self);
  OK(mcclCommAbort(old));
  pattern_fill(values, 100, 2);
  OK(mcclSend(values, 100, mcclUint32, 0, self->comm, NULL));
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_UDP(strays_do_not_delay_start_up, .ranks = 2, .network.rails = 1, .settings = PORT_RANGE,
             FROM_VARIABLES, .may_print = true),
      ON_UDP(strays_do_not_disturb_a_running_job, .ranks = 2, .network.rails = 1,
             .settings = PORT_RANGE),
      ON_UDP(packets_of_an_earlier_communicator_are_ignored, .ranks = 2, .network.rails = 1,
             .settings = PORT_RANGE),
  };
  return RUN_TESTS(tests, argc, argv);
}
