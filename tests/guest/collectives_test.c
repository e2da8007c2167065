/* The whole library on soft-RoCE. */
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/guest/guest.h"
#include "tests/support/bulk.h"
#include "tests/support/trial.h"

enum { BULK_COUNT = 32 * KI, BULK_BYTES = BULK_COUNT * sizeof(uint32_t) };

#define JUMBO "ip link set veth0 mtu 9000; ip link set veth1 mtu 9000;"
#define LOSSY                                                                                      \
  "for i in 0 1; do tc qdisc replace dev veth$i root netem limit 10000 "                           \
  "delay 1ms reorder 75% loss 3% duplicate 3%; done;"

/* Rank 0 runs the job's argument, a script that shapes the network. */
static void shape_network(struct rank *self) {
  if (self->index == 0 && self->job->argument) guest_run(self->job->argument);
}

static void use_device(struct rank *self, int device) {
  shape_network(self);
  setenv("MCCL_IB_HCA", TEXT("rxe%d", device), 1);
}

static void one_device(struct rank *self) { use_device(self, 0); }
static void two_devices(struct rank *self) { use_device(self, self->index % 2); }
static void both_devices(struct rank *self) { use_device(self, 0), unsetenv("MCCL_IB_HCA"); }

/* Runs an all-reduce, and gives how many packets each device received meanwhile. */
static void count_packets(struct rank *self, size_t count, uint64_t packets[2]) {
  rank_meet(self);
  for (int device = 0; device < 2; device++) packets[device] = guest_counter(device, "rdma_recvs");
  rank_meet(self);
  OK(checked_all_reduce(self->comm, count, 1));
  rank_meet(self);
  for (int device = 0; device < 2; device++)
    packets[device] = guest_counter(device, "rdma_recvs") - packets[device];
}

/* Every rank must receive at least the vector, in packets of at most the job's variant. */
static void data_goes_through_the_devices(struct rank *self) {
  uint64_t packets[2];
  count_packets(self, BULK_COUNT, packets);
  int own_device = strcmp(TEXT("%s", getenv("MCCL_IB_HCA")), "rxe1") == 0;
  CHECK_BELOW(BULK_BYTES, packets[own_device] * self->job->variant);
}

static void pass_around_the_ring(struct rank *self) {
  int next = (self->index + 1) % self->ranks,
      before = (self->index + self->ranks - 1) % self->ranks;
  uint32_t *out = pattern_create(BULK_COUNT, self->index), *in = allocate(BULK_COUNT, sizeof *in);
  OK(mcclGroupStart());
  OK(mcclSend(out, BULK_COUNT, mcclUint32, next, self->comm, NULL));
  OK(mcclRecv(in, BULK_COUNT, mcclUint32, before, self->comm, NULL));
  OK(mcclGroupEnd());
  pattern_check(in, BULK_COUNT, before);
  free(out);
  free(in);
}

static void every_collective(struct rank *self) {
  for (enum test_collective collective = 0; collective < COLLECTIVES; collective++) {
    struct test_call call = {
        .collective = collective, .type = mcclFloat32, .op = mcclSum, .root = 1};
    for (int form = 0; form < 3; form++) {
      call.count = form == 0 ? 3 : 3001;
      call.uneven = form == 2;
      call.seed++;
      trial_run(self, &call);
    }
  }
  OK(mcclBarrier(self->comm, NULL));
  pass_around_the_ring(self);
  data_goes_through_the_devices(self);
}

static void both_rails_carry_data(struct rank *self) {
  uint64_t packets[2];
  count_packets(self, 8 * BULK_COUNT, packets);
  for (int device = 0; device < 2; device++) CHECK_BELOW(BULK_BYTES, packets[device] * 1024);
}

static void falls_back_to_udp(struct rank *self) {
  uint64_t packets[2];
  count_packets(self, BULK_COUNT, packets);
  CHECK_BELOW((packets[0] + packets[1]) * 1024, BULK_BYTES); /* probes may get through one way */
}

static void a_fork_harms_nothing(struct rank *self) {
  for (int round = 0; round < 2; round++) {
    OK(checked_all_reduce(self->comm, BULK_COUNT, round));
    pid_t child = fork();
    if (child == 0) {
      if (round == 1) mcclCommDestroy(self->comm);
      exit(round == 0 && mcclBarrier(self->comm, NULL) == mcclSuccess);
    }
    OK(checked_all_reduce(self->comm, BULK_COUNT, round));
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
  }
  data_goes_through_the_devices(self);
}

static void survives_a_link_that_was_down(struct rank *self) {
  OK(checked_all_reduce(self->comm, BULK_COUNT, 0));
  if (self->index == 0) {
    guest_ip("link set veth0 down");
    sleep_seconds(0.3);
    guest_restore(NULL);
  }
  data_goes_through_the_devices(self);
}

/* Whether the fault shows at start-up or in the first call. */
static mcclResult_t start_and_reduce(struct rank *self) {
  mcclResult_t result = rank_join(self, &self->comm, NULL);
  return result == mcclSuccess ? checked_all_reduce(self->comm, 1, 0) : result;
}

static void abandon(struct rank *self) {
  rank_meet(self);
  if (self->comm) mcclCommAbort(self->comm);
  self->comm = NULL;
}

/* One end of a veth pair takes the other down with it. */
static void names_a_port_that_is_down(struct rank *self) {
  FAILS(start_and_reduce(self), ANY_ERROR, TEXT("rxe%d:1 is down", self->index), "bring up");
  abandon(self);
}

static void names_an_unroutable_gid(struct rank *self) {
  FAILS(start_and_reduce(self), ANY_ERROR, "10.78.0.2", "verbs", "MCCL_IB_HCA");
  abandon(self);
}

static void names_the_locked_memory_limit(struct rank *self) {
  guest_limit_locked_memory(64);
  FAILS(start_and_reduce(self), ANY_ERROR, "`ulimit -l` is 64 KiB", "168 KiB");
  abandon(self);
}

static void little_locked_memory(struct rank *self) {
  two_devices(self);
  guest_limit_locked_memory(self->index == 0 ? 64 : 8192);
}

static void check_info(const char *const *phrases) {
  char *report;
  OK(mcclGetInfo(&report));
  check_phrases(__FILE__, __LINE__, report, phrases);
  free(report);
}
#define INFO_SAYS(...) check_info((const char *[]){__VA_ARGS__, NULL})

static void info_says_what_would_be_used(struct rank *self) {
  (void)self;
  INFO_SAYS("RoCE v2 GID 10.77.0.1", "on veth1, MTU 1024 (left out by MCCL_IB_HCA)",
            "verbs on rxe0:1, since MCCL_TRANSPORT=verbs");
  guest_limit_locked_memory(64);
  INFO_SAYS("start-up would fail", "ulimit -l");
  setenv("MCCL_TRANSPORT", "auto", 1);
  INFO_SAYS("UDP, for lack of verbs", "ulimit -l");
}

/* rxe1 gets a GID to which the kernel knows no way, and for which nobody answers ARP. */
#define UNROUTABLE                                                                                 \
  "ip address flush dev veth1 scope global; ip address add 10.78.0.2/24 dev veth1;"                \
  "ip route delete local 10.78.0.2 table local"

#define ENTRY(test, devices, ...)                                                                  \
  {                                                                                                \
#test " with " #devices " " #__VA_ARGS__, job_run_entry, NULL, guest_restore, &(struct job) {  \
      .body = test, .prepare = devices, __VA_ARGS__                                                \
    }                                                                                              \
  }
#define VERBS .transports = TRANSPORTS_UDP, .settings = "MCCL_TRANSPORT=verbs"
#define RING .transports = TRANSPORTS_UDP, .settings = "MCCL_TRANSPORT=verbs MCCL_ALGO=ring"
#define IMPATIENT .transports = TRANSPORTS_UDP, .settings = "MCCL_TRANSPORT=verbs MCCL_TIMEOUT=6"
#define AUTO .transports = TRANSPORTS_MIXED, .hosts = "01", .ranks = 2
#define MTU_1024(script) .variant = 1024, .argument = script
#define MTU_4096(script) .variant = 4096, .argument = JUMBO script

int main(int argc, char **argv) {
  guest_require();
  const struct CMUnitTest tests[] = {
      ENTRY(every_collective, one_device, VERBS, .ranks = 2, MTU_1024(NULL)),
      ENTRY(every_collective, one_device, VERBS, .ranks = 4, MTU_1024(NULL)),
      ENTRY(every_collective, two_devices, VERBS, .ranks = 2, MTU_1024(LOSSY)),
      ENTRY(every_collective, two_devices, VERBS, .ranks = 4, MTU_1024(LOSSY)),
      ENTRY(every_collective, two_devices, VERBS, .ranks = 2, MTU_4096(LOSSY)),
      ENTRY(every_collective, two_devices, VERBS, .ranks = 4, MTU_4096(LOSSY)),
      ENTRY(every_collective, two_devices, RING, .ranks = 4, MTU_4096(LOSSY)),
      ENTRY(data_goes_through_the_devices, two_devices, VERBS, .ranks = 2,
            MTU_1024("ip link set veth0 mtu 9000")),
      ENTRY(data_goes_through_the_devices, two_devices, AUTO, MTU_1024(NULL)),
      ENTRY(both_rails_carry_data, both_devices, VERBS, .ranks = 2),
      ENTRY(falls_back_to_udp, two_devices, AUTO, .argument = "ip link set veth1 down"),
      ENTRY(falls_back_to_udp, two_devices, AUTO, .argument = UNROUTABLE),
      ENTRY(falls_back_to_udp, little_locked_memory, AUTO),
      ENTRY(a_fork_harms_nothing, two_devices, VERBS, .ranks = 2, MTU_1024(NULL)),
      ENTRY(survives_a_link_that_was_down, two_devices, VERBS, .ranks = 2, MTU_1024(NULL)),
      ENTRY(names_a_port_that_is_down, two_devices, IMPATIENT, .ranks = 2, .manual_start = true,
            .argument = "ip link set veth1 down"),
      ENTRY(names_an_unroutable_gid, two_devices, IMPATIENT, .ranks = 2, .manual_start = true,
            .argument = UNROUTABLE),
      ENTRY(names_the_locked_memory_limit, one_device, IMPATIENT, .ranks = 2, .manual_start = true),
      ENTRY(info_says_what_would_be_used, one_device, VERBS, .ranks = 1, .manual_start = true),
  };
  return RUN_TESTS(tests, argc, argv);
}
