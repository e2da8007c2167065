/* The limits of containers and shared machines. */
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/support/bulk.h"
#include "tests/support/container.h"
#include "tests/support/trial.h"
#include "tests/support/usage.h"

/* The bits of the float sum show which ranks share memory. */
static void all_goes_as_usual(struct rank *self) {
  trial_run(self, &(struct test_call){.type = mcclFloat32, .count = 1000});
  trial_run(self,
            &(struct test_call){.collective = ALL_TO_ALL, .type = mcclInt64, .count = 40 * KI});
  OK(checked_all_reduce(self->comm, 4 * MI, 0));
}

static void fill_dev_shm(struct rank *self) {
  (void)self;
  container_mount_tmpfs("/dev/shm", 64 * KI);
  int file = open("/dev/shm/filler", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
  CHECK(posix_fallocate(file, 0, 64 * KI) == 0);
  close(file);
}

/* All ranks then have the same process id, and being forks, their buffers at the same addresses. */
static void hide_the_other_processes(struct rank *self) {
  (void)self;
  container_hide_processes();
}

static void deny_access_to_other_processes(struct rank *self) {
  (void)self;
  struct sock_filter filter[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 2, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 1, 0),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
  };
  CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
  if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){LENGTH(filter), filter}) != 0)
    job_skip("no seccomp filters");
}

static void access_may_be_denied_to_one_rank_half_way(struct rank *self) {
  all_goes_as_usual(self);
  if (self->index == 1) deny_access_to_other_processes(self);
  all_goes_as_usual(self);
}

/* Rank 3 stands by. The others see the job's directory in each place where files could be left. */
static void killed_ranks_leave_no_file(struct rank *self) {
  if (self->index == 3) {
    for (int rank = 0; rank < 3; rank++) rank_await_end(self, rank);
    CHECK_EQUAL(count_directory_entries(self->directory), 0);
    return;
  }
  container_bind(self->directory, "/dev/shm");
  container_bind(self->directory, "/run");
  container_bind(self->directory, "/tmp");
  unsetenv("TMPDIR");
  unsetenv("XDG_RUNTIME_DIR");
  setenv("WORLD_SIZE", "3", 1);
  rank_signal_after(self, SIGKILL, (double)self->job->variant * 1e-3);
  mcclResult_t result = mcclCommInitFromEnv(&self->comm, NULL);
  while (result == mcclSuccess) result = checked_all_reduce(self->comm, 100 * KI, 0);
  sleep_seconds(JOB_DEADLINE_SECONDS);
}

static void killing_all_ranks_at_any_moment_leaves_nothing(void **state) {
  (void)state;
  for (long milliseconds = 1; milliseconds <= 128; milliseconds *= 2)
    job_run(&(struct job){.body = killed_ranks_leave_no_file,
                          .ranks = 4,
                          .transports = TRANSPORTS_MIXED,
                          FROM_VARIABLES,
                          .variant = milliseconds});
}

static int has_given_up(void *flag) { return *(_Atomic bool *)flag; }

/* One rank has `variant` descriptors to spare. If it fails before it can tell anyone, the flag
 * spares the others their timeout. */
static void run_short_of_descriptors(struct rank *self) {
  bool is_short = self->index == *(const int *)self->job->argument;
  _Atomic bool *given_up = self->shared;
  mcclConfig_t config = MCCL_CONFIG_INITIALIZER;
  config.interrupted = has_given_up;
  config.interruptContext = given_up;
  struct rlimit usual;
  CHECK(getrlimit(RLIMIT_NOFILE, &usual) == 0);
  rlim_t limit = (rlim_t)(usage_descriptors() + self->job->variant);
  if (is_short) CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit, usual.rlim_max}) == 0);

  mcclResult_t result = mcclCommInitFromEnv(&self->comm, &config);
  if (result == mcclSuccess) result = checked_all_reduce(self->comm, 100 * KI, 0);
  CHECK(setrlimit(RLIMIT_NOFILE, &usual) == 0);
  if (result != mcclSuccess && is_short) {
    FAILS(result, mcclSystemError, "ulimit -n", TEXT("%lu", (unsigned long)limit), "at least");
    *given_up = true;
  }
  rank_meet(self);
}

static void try_every_limit(enum job_transports transports, int short_rank) {
  struct job job = {.body = run_short_of_descriptors,
                    .ranks = 3,
                    .transports = transports,
                    FROM_VARIABLES,
                    .argument = &short_rank};
  for (bool failed = true; failed; job.variant++) {
    check_context("rank %d has %ld spare descriptors with transports %d", short_rank, job.variant,
                  transports);
    CHECK(job.variant < 100);
    failed = *(const bool *)job_run(&job);
    CHECK(failed || job.variant > 0);
  }
}

static void too_few_descriptors_are_named_with_the_amount_needed(void **state) {
  (void)state;
  try_every_limit(TRANSPORTS_MIXED, 0);
  try_every_limit(TRANSPORTS_SHM, 1);
}

int main(int argc, char **argv) {
  static const char zero_copy[] = "MCCL_SHM_COPY_MODE=zero_copy";
  const struct CMUnitTest tests[] = {
      ON_SHM(all_goes_as_usual, .ranks = 4, .prepare = fill_dev_shm),
      ON_SHM(all_goes_as_usual, .ranks = 4, .prepare = deny_access_to_other_processes,
             .settings = zero_copy),
      ON_SHM(access_may_be_denied_to_one_rank_half_way, .ranks = 2, .settings = zero_copy),
      ON_SHM(all_goes_as_usual, .ranks = 2, .prepare = hide_the_other_processes,
             .settings = zero_copy),
      /* One host name, but two network namespaces. */
      ON_MIX(all_goes_as_usual, .ranks = 4, .hosts = "0101", .network.rails = 1),
      cmocka_unit_test(killing_all_ranks_at_any_moment_leaves_nothing),
      cmocka_unit_test(too_few_descriptors_are_named_with_the_amount_needed),
  };
  return RUN_TESTS(tests, argc, argv);
}
