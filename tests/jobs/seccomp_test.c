/* A seccomp filter that denies one system call either does no harm, or is named as the cause. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <mccl_status.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "tests/support/bulk.h"
#include "tests/support/job.h"
#include "tests/support/usage.h"

struct system_call {
  const char *name;
  unsigned number;
};

#define CALL(name)                                                                                 \
  { #name, SYS_##name }

static void deny_and_set_variables(struct rank *self) {
  const struct system_call *call = self->job->argument;
  rank_set_launcher_variables(self);
  struct sock_filter filter[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call->number, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | self->job->variant),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
  if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){LENGTH(filter), filter}) != 0)
    job_skip("no seccomp filters");
}

/* Filters answer with either of two errors, which take turns here. */
static void run_without_each(void (*body)(struct rank *), const struct system_call *calls,
                             size_t count) {
  for (size_t i = 0; i < count; i++) {
    check_context("without %s", calls[i].name);
    job_run(&(struct job){.body = body,
                          .ranks = 2,
                          .settings = "MCCL_TRANSPORT=auto MCCL_SHM_COPY_MODE=zero_copy",
                          .prepare = deny_and_set_variables,
                          .manual_start = true,
                          .argument = &calls[i],
                          .variant = i % 2 ? ENOSYS : EPERM});
  }
}

static void sum_and_read_the_status(struct rank *self) {
  OK(mcclCommInitFromEnv(&self->comm, NULL));
  for (int i = 0; i < 3; i++) OK(checked_all_reduce(self->comm, 256 * KI, 0));
  mcclStatus_t status = {.size = sizeof status};
  OK(mcclCommGetStatus(self->comm, &status));
  CHECK_SAYS(status.recentCalls, "all_reduce #3");
}

static void a_job_does_without_the_calls_that_are_optional(void **state) {
  (void)state;
  static const struct system_call calls[] = {
      CALL(memfd_create),   CALL(process_vm_readv),  CALL(membarrier), CALL(sched_yield),
      CALL(io_uring_setup), CALL(sched_setaffinity), CALL(getrusage)};
  run_without_each(sum_and_read_the_status, calls, LENGTH(calls));
  /* The sanitizers themselves need this call to start a thread. */
  if (!SANITIZED)
    run_without_each(sum_and_read_the_status, &(struct system_call)CALL(sched_getaffinity), 1);
}

static void allocate_a_buffer(struct rank *self) {
  void *buffer;
  OK(mcclMemAlloc(&buffer, KI * KI));
  OK(mcclMemFree(buffer));
  sum_and_read_the_status(self);
}

static void buffers_do_without_the_machines_size(void **state) {
  (void)state;
  run_without_each(allocate_a_buffer, &(struct system_call)CALL(sysinfo), 1);
}

/* OpenSSL's self-test fails first, unless it was built to read a device instead. */
static void start_or_name_the_call(struct rank *self) {
  if (mcclCommInitFromEnv(&self->comm, NULL) != mcclSuccess)
    CHECK_SAYS(mcclGetLastError(NULL), "seccomp", "getrandom");
  else
    OK(checked_all_reduce(self->comm, KI, 0));
}

static void a_lack_of_randomness_is_not_blamed_on_openssl(void **state) {
  (void)state;
  run_without_each(start_or_name_the_call, &(struct system_call)CALL(getrandom), 1);
}

static void fail_to_start(struct rank *self) {
  const struct system_call *call = self->job->argument;
  FAILS(mcclCommInitFromEnv(&self->comm, NULL), mcclSystemError, "seccomp", call->name);
}

static void a_call_that_is_needed_is_named(void **state) {
  (void)state;
  static const struct system_call calls[] = {CALL(pipe2),    CALL(epoll_ctl),  CALL(connect),
                                             CALL(accept4),  CALL(getsockopt), CALL(sendto),
                                             CALL(recvfrom), CALL(ioctl),      CALL(geteuid)};
  run_without_each(fail_to_start, calls, LENGTH(calls));
  /* LeakSanitizer never finishes its check at exit without this call. */
  if (!SANITIZED) run_without_each(fail_to_start, &(struct system_call)CALL(getpid), 1);
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_job_does_without_the_calls_that_are_optional),
      cmocka_unit_test(buffers_do_without_the_machines_size),
      cmocka_unit_test(a_lack_of_randomness_is_not_blamed_on_openssl),
      cmocka_unit_test(a_call_that_is_needed_is_named),
  };
  return RUN_TESTS(tests, argc, argv);
}
