/* Many senders, and one receiver with the socket buffer that most systems allow. */
#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/support/bulk.h"
#include "tests/support/job.h"
#include "tests/support/shell.h"

enum { USUAL_RMEM_MAX = 212992 };

static _Atomic int requests_capped;

/* Takes the place of libc's, because net.core.rmem_max is one setting for the whole machine. */
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
int setsockopt(int socket, int level, int option, const void *value, socklen_t size) {
  static const int cap = USUAL_RMEM_MAX;
  if (level == SOL_SOCKET && (option == SO_RCVBUFFORCE || option == SO_SNDBUFFORCE)) {
    errno = EPERM;
    return -1;
  }
  if (level == SOL_SOCKET && (option == SO_RCVBUF || option == SO_SNDBUF) &&
      *(const int *)value > cap) {
    requests_capped++;
    value = &cap;
  }
  return (int)syscall(SYS_setsockopt, socket, level, option, value, size);
}

/* Of the datagrams that reached this host, the share that found the buffer full. */
static double share_overflowed(void) {
  struct shell_result result;
  shell_run("awk '/^Udp: [0-9]/ { print $6 / ($2 + $6) }' /proc/net/snmp", &result);
  CHECK(result.status == 0 && result.output[0]);
  return strtod(result.output, NULL);
}

static void seven_senders_do_not_overrun_a_small_socket_buffer(struct rank *self) {
  const size_t count = MI;
  CHECK(requests_capped > 0);
  uint32_t *mine = pattern_create(count, (uint32_t)self->index);
  uint32_t *all = self->index == 0 ? allocate(count * (size_t)self->ranks, sizeof *all) : NULL;
  OK(mcclGather(mine, all, count, mcclUint32, 0, self->comm, NULL));
  for (int rank = 0; all && rank < self->ranks; rank++)
    pattern_check(all + (size_t)rank * count, count, (uint32_t)rank);
  if (self->index == 0 && self->network) CHECK_BELOW(share_overflowed(), 0.01);
  free(mine);
  free(all);
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_UDP(seven_senders_do_not_overrun_a_small_socket_buffer, .ranks = 8),
      ON_UDP(seven_senders_do_not_overrun_a_small_socket_buffer, .ranks = 8, .network.rails = 1),
      ON_UDP(seven_senders_do_not_overrun_a_small_socket_buffer, .ranks = 8,
             .network = {.rails = 1, .single_packets = true}),
  };
  return RUN_TESTS(tests, argc, argv);
}
