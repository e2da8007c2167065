/* What OpenSSL and libuv could do to a job, or to the program around it. */
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "tests/support/bulk.h"
#include "tests/support/job.h"

/* OpenSSL reads its configuration once, so the rank starts again as a new process. */
#define RANK_ARGUMENT "as-rank"

static void run_as_new_process(struct rank *self, const char *configuration, const char *phrase) {
  rank_set_launcher_variables(self);
  if (configuration) rank_set_file(self, "OPENSSL_CONF", configuration);
  execl("/proc/self/exe", "dependencies_test", RANK_ARGUMENT, phrase, NULL);
  FAIL("cannot run this program again");
}

/* Start-up must fail with `phrase` if there is one, and must otherwise succeed. */
static int serve_as_rank(const char *phrase) {
  check_detach();
  mcclComm_t comm;
  if (phrase) {
    FAILS(mcclCommInitFromEnv(&comm, NULL), mcclSystemError, phrase);
    return EXIT_SUCCESS;
  }
  OK(mcclCommInitFromEnv(&comm, NULL));
  OK(checked_all_reduce(comm, 10 * KI, 0));
  OK(mcclCommDestroy(comm));
  return EXIT_SUCCESS;
}

/* Only some hosts have the policy, so ranks that obeyed it would not agree with the rest. */
static void a_sites_tls_policy_does_no_harm(struct rank *self) {
  const char *policy =
      TEXT("openssl_conf = a\n[a]\nssl_conf = b\n[b]\nsystem_default = c\n[c]\n%s\n",
           (const char *)self->job->argument);
  run_as_new_process(self, self->index == 2 ? NULL : policy, NULL);
}

static void a_configuration_without_algorithms_is_named(struct rank *self) {
  run_as_new_process(self, TEXT("openssl_conf = a\n[a]\n%s\n", (const char *)self->job->argument),
                     "openssl.cnf");
}

/* The interruption would come some 20 ms after a loop of libuv 1.50 or later has been closed. */
static void expect_an_undisturbed_wait(void) {
  struct epoll_event event;
  int nothing = epoll_create1(EPOLL_CLOEXEC);
  CHECK_EQUAL(epoll_wait(nothing, &event, 1, 200), 0);
  close(nothing);
}

static void the_programs_own_waits_are_not_interrupted(struct rank *self) {
  mcclComm_t other;
  OK(mcclCommInitFromEnv(&self->comm, NULL));
  expect_an_undisturbed_wait();
  OK(mcclCommSplit(self->comm, 0, 0, &other, NULL));
  expect_an_undisturbed_wait();
  OK(mcclCommDestroy(other));
  expect_an_undisturbed_wait();
  OK(rank_join(self, &other, NULL));
  expect_an_undisturbed_wait();
  rank_meet(self);
  OK(mcclCommAbort(other));
  expect_an_undisturbed_wait();
}

#define POLICY(rule)                                                                               \
  ON_UDP(a_sites_tls_policy_does_no_harm, .ranks = 3, .manual_start = true, .argument = (rule))
#define BROKEN(section)                                                                            \
  ON_UDP(a_configuration_without_algorithms_is_named, .ranks = 2, .manual_start = true,            \
         .argument = (section))

int main(int argc, char **argv) {
  if (argc > 1 && strcmp(argv[1], RANK_ARGUMENT) == 0) return serve_as_rank(argv[2]);
  const struct CMUnitTest tests[] = {
      POLICY("MaxProtocol = TLSv1.2"),
      POLICY("Protocol = -TLSv1.3"),
      POLICY("Ciphersuites = TLS_AES_128_GCM_SHA256"),
      POLICY("Groups = secp384r1"),
      POLICY("CipherString = DEFAULT@SECLEVEL=5"),
      POLICY("VerifyMode = Require"),
      POLICY("SignatureAlgorithms = RSA+SHA256"),
      POLICY("RecordPadding = 4096"),
      POLICY("Options = AllowNoDHEKEX,KTLS,-MiddleboxCompat"),
      BROKEN("providers = b\n[b]\nbase = c\n[c]\nactivate = 1"),
      BROKEN("alg_section = b\n[b]\ndefault_properties = provider=absent"),
      ON_SHM_AND_UDP(the_programs_own_waits_are_not_interrupted, .ranks = 2, FROM_VARIABLES),
  };
  return RUN_TESTS(tests, argc, argv);
}
