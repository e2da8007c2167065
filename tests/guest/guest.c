#include "tests/guest/guest.h"

#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/support/check.h"
#include "tests/support/shell.h"

void guest_require(void) {
  if (getenv("RXE_GUEST")) return;
  fputs("skipped: run this under scripts/rxe-guest\n", stderr);
  exit(77);
}

void guest_run(const char *script) {
  struct shell_result result;
  shell_run(script, &result);
  if (result.status) FAIL("%s: %s", script, result.output);
}

void guest_ip(const char *commands) { guest_run(TEXT("echo '%s' | ip -batch -", commands)); }

int guest_restore(void **state) {
  (void)state;
  guest_run("for i in 0 1; do echo qdisc replace dev veth$i root noqueue; done | tc -batch -");
  guest_ip("link set veth0 up mtu 1500\n"
           "link set veth1 up mtu 1500\n"
           "address flush dev veth0 scope global\n"
           "address flush dev veth1 scope global\n"
           "address add 10.77.0.1/24 dev veth0\n"
           "address add 10.77.0.2/24 dev veth1\n"
           "neighbour replace 10.77.0.2 dev veth0 lladdr 02:00:00:00:00:02\n"
           "neighbour replace 10.77.0.1 dev veth1 lladdr 02:00:00:00:00:01");
  return 0;
}

uint64_t guest_counter(int device, const char *name) {
  /* The kernel may serve a counter from a cache that is 10 ms old. */
  sleep_seconds(0.02);
  char text[32];
  FILE *file = fopen(TEXT("/sys/class/infiniband/rxe%d/ports/1/hw_counters/%s", device, name), "r");
  CHECK(file && fgets(text, sizeof text, file));
  fclose(file);
  return strtoull(text, NULL, 10);
}

void guest_limit_locked_memory(unsigned kib) {
  struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
  struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
  CHECK_EQUAL(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){kib * 1024, kib * 1024}), 0);
  CHECK_EQUAL(syscall(SYS_capset, &header, none), 0);
}
