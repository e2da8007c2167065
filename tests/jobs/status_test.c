/* The counters and the record of calls, from the C API. */
#include <fcntl.h>
#include <mccl_mx.h>
#include <mccl_status.h>
#include <string.h>
#include <sys/select.h>
#include <unistd.h>

#include "tests/support/bulk.h"
#include "tests/support/job.h"

static void the_record_keeps_the_latest_calls(struct rank *self) {
  for (uint32_t call = 0; call < 20; call++) OK(checked_all_reduce(self->comm, 100, call));
  mcclStatus_t status = MCCL_STATUS_INITIALIZER;
  OK(mcclCommGetStatus(self->comm, &status));
  CHECK_EQUAL(status.rank, self->index);
  CHECK_EQUAL(status.calls, 20);
  CHECK_EQUAL(status.payloadBytes, 20 * 400);
  CHECK_EQUAL(status.shmPeers + status.udpPeers, self->ranks - 1);
  CHECK_EQUAL(status.bytesSent > 0, status.udpPeers > 0);
  CHECK_EQUAL(status.call[0], 0);
  CHECK_SAYS(status.recentCalls, "all_reduce #5 (", "#20 (count 100, uint32, sum): finished");
  CHECK(!strstr(status.recentCalls, "#4 "));

  status.size = 0;
  FAILS(mcclCommGetStatus(self->comm, &status), mcclInvalidArgument, "MCCL_STATUS_INITIALIZER");
}

/* Room for a struct of any release, filled with a byte that the library does not write. */
enum { UNTOUCHED = 0xa5 };
union any_struct {
  size_t size;
  mcclStatus_t status;
  mcclRecvStatus_t received;
  mcclMxInfo_t info;
  unsigned char bytes[1 << 14];
};

static void prepare(union any_struct *any, size_t size) {
  memset(any, UNTOUCHED, sizeof *any);
  any->size = size;
}

static void check_untouched(const union any_struct *any, size_t size, size_t own_bytes) {
  CHECK_EQUAL(any->size, size);
  for (size_t i = size < own_bytes ? size : own_bytes; i < sizeof *any; i++)
    CHECK_EQUAL(any->bytes[i], UNTOUCHED);
}

/* The numbers are the first release's sizes, and never change. The variant is what a later one
 * has added. */
static void structs_of_other_releases_are_filled_as_far_as_they_go(struct rank *self) {
  const size_t added = (size_t)self->job->variant;
  union any_struct any;
  prepare(&any, 3928 + added);
  OK(mcclCommGetStatus(self->comm, &any.status));
  CHECK_EQUAL(any.status.pid, getpid());
  check_untouched(&any, 3928 + added, sizeof any.status);

  prepare(&any, 40 + added);
  OK(mcclMxGetInfo(mcclMx9, &any.info));
  CHECK_SAYS(any.info.name, "mx9");
  check_untouched(&any, 40 + added, sizeof any.info);

  int value = 0;
  prepare(&any, 24 + added);
  OK(mcclSend(&value, 1, mcclInt, 0, self->comm, NULL));
  OK(mcclRecvTagged(&value, 1, mcclInt, 0, 0, &any.received, self->comm, NULL));
  CHECK_EQUAL(any.received.count, 1);
  check_untouched(&any, 24 + added, sizeof any.received);
}

struct tally {
  uint64_t id;
  int ranks;
};

static void count_rank(const mcclStatus_t *status, void *context) {
  struct tally *tally = context;
  tally->ranks += status->id == tally->id;
}

static void every_rank_on_the_host_is_found(struct rank *self) {
  mcclStatus_t status = MCCL_STATUS_INITIALIZER;
  OK(mcclCommGetStatus(self->comm, &status));
  CHECK_EQUAL(status.pid, getpid());
  struct tally tally = {.id = status.id};
  OK(mcclVisitRanks(count_rank, &tally));
  CHECK_EQUAL(tally.ranks, self->ranks);
  rank_meet(self);
}

/* As another `mccl smi` has it for a moment. */
static int open_page_for_reading(void) {
  for (int descriptor = 0; descriptor < FD_SETSIZE; descriptor++) {
    const char *path = TEXT("/proc/self/fd/%d", descriptor);
    char target[PATH_MAX] = "";
    if (readlink(path, target, sizeof target - 1) > 0 && strstr(target, "memfd:mccl-status"))
      return open(path, O_RDONLY | O_CLOEXEC);
  }
  return -1;
}

static void a_reader_of_a_page_is_not_taken_for_a_rank(struct rank *self) {
  int reader = open_page_for_reading();
  CHECK(reader >= 0);
  every_rank_on_the_host_is_found(self);
  close(reader);
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_ALL_TRANSPORTS(the_record_keeps_the_latest_calls, .ranks = 4),
      ON_SHM(structs_of_other_releases_are_filled_as_far_as_they_go, .ranks = 1),
      ON_SHM(structs_of_other_releases_are_filled_as_far_as_they_go, .ranks = 1, .variant = 64),
      ON_MIX(every_rank_on_the_host_is_found, .ranks = 3),
      ON_SHM(a_reader_of_a_page_is_not_taken_for_a_rank, .ranks = 1),
  };
  return RUN_TESTS(tests, argc, argv);
}
