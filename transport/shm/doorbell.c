#include "transport/shm/doorbell.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "transport/os/fork_guard.h"

/* This exceeds the longest queue that common systems allow a Unix datagram socket. */
enum { MAX_QUEUED = 1024 };

struct unix_address {
  struct sockaddr_un address;
  socklen_t size;
};

union descriptor_room {
  struct cmsghdr header;
  char bytes[CMSG_SPACE(sizeof(int))];
};

static struct unix_address unix_address_of(const struct doorbell_name *name) {
  struct unix_address target = {.address.sun_family = AF_UNIX};
  int length = snprintf(target.address.sun_path + 1, sizeof target.address.sun_path - 1,
                        "mccl-bell-%016" PRIx64 "%016" PRIx64, name->words[0], name->words[1]);
  target.size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
  return target;
}

static int new_socket(void) {
  return fork_guard_own(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

int doorbell_open(struct doorbell_name *name, struct error_text *reason) {
  if (!keys_random(name, sizeof *name)) {
    error_text_set(reason, KEYS_NO_RANDOM_TEXT);
    return -1;
  }
  struct unix_address target = unix_address_of(name);
  int own = new_socket();
  if (own >= 0 && bind(own, (struct sockaddr *)&target.address, target.size) == 0) return own;
  error_text_from_errno(reason, "open a Unix socket for shared memory");
  fork_guard_close(own);
  return -1;
}

void doorbell_ring(int own, const struct doorbell_name *name) {
  struct unix_address target = unix_address_of(name);
  sendto(own, "", 1, MSG_NOSIGNAL, (struct sockaddr *)&target.address, target.size);
}

void doorbell_drain(int own) {
  char byte;
  for (int i = 0; i < MAX_QUEUED; i++)
    if (recv(own, &byte, 1, 0) < 0) return;
}

static bool connects(int probe, const struct doorbell_name *name) {
  struct unix_address target = unix_address_of(name);
  return connect(probe, (struct sockaddr *)&target.address, target.size) == 0;
}

/* A thread that has moved to another network namespace finds no doorbell, not even its own. */
bool doorbell_is_closed(const struct doorbell_name *name, const struct doorbell_name *own_name) {
  int probe = new_socket();
  if (probe < 0) return false;
  bool closed = !connects(probe, name) && errno == ECONNREFUSED && connects(probe, own_name);
  fork_guard_close(probe);
  return closed;
}

bool doorbell_pass(const struct doorbell_name *name, int descriptor, const struct secret *token) {
  struct unix_address target = unix_address_of(name);
  union descriptor_room room = {.bytes = {0}};
  room.header.cmsg_len = CMSG_LEN(sizeof(int));
  room.header.cmsg_level = SOL_SOCKET;
  room.header.cmsg_type = SCM_RIGHTS;
  memcpy(CMSG_DATA(&room.header), &descriptor, sizeof descriptor);
  struct iovec body = {(void *)token, sizeof *token};
  struct msghdr message = {.msg_name = &target.address,
                           .msg_namelen = target.size,
                           .msg_iov = &body,
                           .msg_iovlen = 1,
                           .msg_control = &room,
                           .msg_controllen = sizeof room};
  /* Unread datagrams count against their sender's buffer, so one socket could not serve all ranks
   * of a large host. Each call opens its own. */
  int sender = new_socket();
  if (sender < 0) return false;
  bool passed = sendmsg(sender, &message, MSG_NOSIGNAL) >= 0;
  fork_guard_close(sender);
  return passed;
}

static int receive_descriptor(int own, const struct secret *token) {
  for (int i = 0; i < MAX_QUEUED; i++) {
    struct secret shown;
    union descriptor_room room;
    struct iovec body = {&shown, sizeof shown};
    struct msghdr message = {.msg_iov = &body,
                             .msg_iovlen = 1,
                             .msg_control = &room,
                             .msg_controllen = CMSG_LEN(sizeof(int))};
    ssize_t size = recvmsg(own, &message, MSG_CMSG_CLOEXEC);
    if (size < 0) break;
    bool genuine = size == sizeof shown && keys_equal(&shown, token, sizeof shown);
    if (genuine && message.msg_flags & MSG_CTRUNC) {
      errno = EMFILE;
      break;
    }
    if (message.msg_controllen < CMSG_LEN(sizeof(int)) || room.header.cmsg_type != SCM_RIGHTS)
      continue;
    int descriptor;
    memcpy(&descriptor, CMSG_DATA(&room.header), sizeof descriptor);
    if (genuine) return descriptor;
    close(descriptor);
  }
  return -1;
}

int doorbell_take(int own, const struct secret *token) {
  return fork_guard_own(receive_descriptor(own, token));
}
