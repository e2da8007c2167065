#include "mccl/oob/system_calls.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>
#include <uv.h>

#include "crypto/keys.h"
#include "mccl/base/error.h"

enum { NO_DESCRIPTOR = -1, FIRST_LIBUV_WITH_EPOLL_PWAIT = 0x012d00 };

/* Each call has a bad argument, so it does nothing, and the kernel would give one of these. */
static bool is_denied(long result) { return result < 0 && errno != EBADF && errno != EINVAL; }

/* A filter may also kill the process, so this tries only calls that start-up would make anyway. */
static const char *find_denied_call(void) {
  struct epoll_event event = {0};
  struct sockaddr address = {.sa_family = AF_UNIX};
  int number = 1, pair[2];
  socklen_t size = sizeof number;
  if (is_denied(pipe2(pair, O_CLOEXEC | O_APPEND))) return "pipe2";
  if (is_denied(epoll_ctl(NO_DESCRIPTOR, EPOLL_CTL_ADD, NO_DESCRIPTOR, &event))) return "epoll_ctl";
  if (uv_version() >= FIRST_LIBUV_WITH_EPOLL_PWAIT) {
    if (is_denied(epoll_pwait(NO_DESCRIPTOR, &event, 1, 0, NULL))) return "epoll_pwait";
  } else if (is_denied(epoll_wait(NO_DESCRIPTOR, &event, 1, 0))) {
    return "epoll_wait";
  }
  if (is_denied(ioctl(NO_DESCRIPTOR, FIONBIO, &number))) return "ioctl";
  if (is_denied(connect(NO_DESCRIPTOR, &address, sizeof address))) return "connect";
  if (is_denied(accept4(NO_DESCRIPTOR, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC))) return "accept4";
  if (is_denied(getsockopt(NO_DESCRIPTOR, SOL_SOCKET, SO_ERROR, &number, &size)))
    return "getsockopt";
  if (is_denied(send(NO_DESCRIPTOR, &number, sizeof number, MSG_NOSIGNAL))) return "sendto";
  if (is_denied(recv(NO_DESCRIPTOR, &number, sizeof number, 0))) return "recvfrom";
  if (is_denied(read(NO_DESCRIPTOR, &number, sizeof number))) return "read";
  if (getpid() < 0) return "getpid";
  if (geteuid() == (uid_t)-1) return "geteuid";
  /* OpenSSL may have another source of randomness. */
  if (!keys_random(&number, sizeof number) && is_denied(getrandom(&number, 0, 0)))
    return "getrandom";
  return NULL;
}

mcclResult_t system_calls_check(void) {
  const char *call = prctl(PR_GET_SECCOMP) > 0 ? find_denied_call() : NULL;
  if (!call) return mcclSuccess;
  return error_raise(mcclSystemError,
                     "a seccomp filter denies the system call %s, which MCCL needs: allow it in "
                     "the container's or service's profile",
                     call);
}
