/* What the tests of virtual engines share. Each test has a private table, and most pretend to have
 * more engines than the machine has cores, which matters only once a thread is pinned. */
#ifndef TESTS_MULTI_TENANT_FIXTURE_H
#define TESTS_MULTI_TENANT_FIXTURE_H

#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "engines/lease.h"

enum { TIMEOUT_SECONDS = 60 };

#define OK(call)                                                                                   \
  do {                                                                                             \
    if ((call) != mcclSuccess) fail_msg("%s: %s", #call, error_text());                            \
  } while (0)

#define FAILS(call, code, phrase)                                                                  \
  do {                                                                                             \
    assert_int_equal(call, code);                                                                  \
    if (!strstr(error_text(), phrase)) fail_msg("%s said: %s", #call, error_text());               \
  } while (0)

#define TEST(name) static void name(__attribute__((unused)) void **state)

static inline int private_table(void) {
  int fd;
  OK(table_file_private(&fd));
  return fd;
}

static inline struct table join_table(int fd, int engines) {
  struct table table;
  struct engine_set usable = set_of_first(engines);
  OK(table_join(&table, fd, &usable));
  return table;
}

static inline void *shared_memory(size_t bytes) {
  void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  assert_true(memory != MAP_FAILED);
  return memory;
}

/* Like fork, but the child dies with the test, and at once if an assertion fails in it. */
static inline pid_t fork_tenant(void) {
  pid_t child = fork();
  assert_true(child >= 0);
  if (child > 0) return child;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  setenv("CMOCKA_TEST_ABORT", "1", 1);
  return 0;
}

static inline void await_stop(pid_t child) {
  int status;
  assert_int_equal(waitpid(child, &status, WUNTRACED), child);
  assert_true(WIFSTOPPED(status));
}

/* Also checks that it had not ended by itself. */
static inline void kill_tenant(pid_t child) {
  int status;
  kill(child, SIGKILL);
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

#endif
