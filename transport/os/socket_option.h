/* Sets a socket option whose value is an int. Any thread may call. */
#ifndef TRANSPORT_OS_SOCKET_OPTION_H
#define TRANSPORT_OS_SOCKET_OPTION_H

#include <stdbool.h>
#include <sys/socket.h>

static inline bool socket_option_set(int socket, int level, int name, int value) {
  return setsockopt(socket, level, name, &value, sizeof value) == 0;
}

#endif
