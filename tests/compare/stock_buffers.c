/* When preloaded, this caps socket buffers as a stock host's net.core.rmem_max and wmem_max do.
 * Those cannot be set for one network namespace. TCP's automatic sizing is not affected. */
#include <errno.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
int setsockopt(int fd, int level, int option, const void *value, socklen_t size) {
  static const int stock_bytes = 208 << 10;
  if (level == SOL_SOCKET && (option == SO_RCVBUFFORCE || option == SO_SNDBUFFORCE)) {
    errno = EPERM;
    return -1;
  }
  if (level == SOL_SOCKET && (option == SO_RCVBUF || option == SO_SNDBUF) &&
      size == sizeof stock_bytes && *(const int *)value > stock_bytes)
    value = &stock_bytes;
  return (int)syscall(SYS_setsockopt, fd, level, option, value, size);
}
