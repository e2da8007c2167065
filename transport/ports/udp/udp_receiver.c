#include "transport/ports/udp/udp_receiver.h"

#include <netinet/ip.h>
#include <netinet/udp.h>
#include <stdlib.h>
#include <string.h>

#include "transport/os/clock.h"
#include "transport/os/socket_option.h"
#include "transport/ports/ip_address.h"

enum {
  SLOTS = 16,
  /* Any slot may get a whole batch, but only pages that are written take memory. The padding puts
   * the slots' first cache lines in different cache sets. */
  SLOT_BYTES = UDP_MAX_BYTES + 1536,
};

/* The kernel's timestamps use the wall clock, so a longer wait more likely means that it was
 * reset. */
#define LONGEST_WAIT_NS (10 * NS_PER_S)

union control_buffer {
  max_align_t alignment;
  char bytes[CMSG_SPACE(sizeof(struct timespec)) + 2 * CMSG_SPACE(sizeof(int))];
};

struct udp_receiver {
  int socket;
  unsigned count, next; /* slots filled by the last read, and the first not yet given */
  bool read_many;       /* that read brought bulk data that was not coalesced */
  struct mmsghdr messages[SLOTS];
  struct iovec parts[SLOTS];
  union control_buffer controls[SLOTS];
  union address names[SLOTS];
  struct port_address source; /* of the arrival given last */
  _Alignas(64) uint8_t slots[SLOTS][SLOT_BYTES];
};

struct udp_receiver *udp_receiver_create(int socket) {
  struct udp_receiver *receiver = aligned_alloc(_Alignof(struct udp_receiver), sizeof *receiver);
  if (!receiver) return NULL;
  memset(receiver, 0, offsetof(struct udp_receiver, slots));
  receiver->socket = socket;
  for (unsigned i = 0; i < SLOTS; i++) {
    receiver->parts[i] = (struct iovec){receiver->slots[i], SLOT_BYTES};
    receiver->messages[i].msg_hdr = (struct msghdr){.msg_name = &receiver->names[i],
                                                    .msg_namelen = sizeof(union address),
                                                    .msg_iov = &receiver->parts[i],
                                                    .msg_iovlen = 1,
                                                    .msg_control = &receiver->controls[i],
                                                    .msg_controllen = sizeof(union control_buffer)};
  }
  /* The receiver also works on a kernel that lacks these. */
  socket_option_set(socket, SOL_UDP, UDP_GRO, 1);
  socket_option_set(socket, SOL_SOCKET, SO_TIMESTAMPNS, 1);
  return receiver;
}

static uint64_t age_ns(const void *stamp_bytes) {
  struct timespec stamp, now;
  memcpy(&stamp, stamp_bytes, sizeof stamp);
  clock_gettime(CLOCK_REALTIME, &now);
  uint64_t age = (uint64_t)(now.tv_sec - stamp.tv_sec) * NS_PER_S + now.tv_nsec - stamp.tv_nsec;
  return age < LONGEST_WAIT_NS ? age : 0;
}

static int read_int(const void *bytes) {
  int value;
  memcpy(&value, bytes, sizeof value);
  return value;
}

static void read_control(struct msghdr *message, struct port_arrival *arrival) {
  for (struct cmsghdr *item = CMSG_FIRSTHDR(message); item; item = CMSG_NXTHDR(message, item)) {
    const uint8_t *data = CMSG_DATA(item);
    int level = item->cmsg_level, type = item->cmsg_type;
    if (level == SOL_UDP && type == UDP_GRO && read_int(data) > 0)
      arrival->datagram_bytes = read_int(data);
    else if (level == SOL_SOCKET && type == SCM_TIMESTAMPNS)
      arrival->waited_ns = age_ns(data);
    else if (level == IPPROTO_IP && type == IP_TOS)
      arrival->congested = IPTOS_ECN(*data) == IPTOS_ECN_CE;
    else if (level == IPPROTO_IPV6 && type == IPV6_TCLASS)
      arrival->congested = IPTOS_ECN(read_int(data)) == IPTOS_ECN_CE;
  }
}

/* Coalesced batches are read one at a time, so that each is decrypted while it is in cache. So are
 * small messages, because checking for a second one would add latency. */
static bool read_socket(struct udp_receiver *receiver) {
  int count = 1;
  if (receiver->read_many) {
    count = recvmmsg(receiver->socket, receiver->messages, SLOTS, 0, NULL);
    if (count <= 0) return false;
  } else {
    ssize_t size = recvmsg(receiver->socket, &receiver->messages[0].msg_hdr, 0);
    if (size < 0) return false;
    receiver->messages[0].msg_len = size;
  }
  receiver->count = count;
  receiver->next = 0;
  receiver->read_many = false;
  return true;
}

bool udp_receiver_next(struct udp_receiver *receiver, struct port_arrival *arrival) {
  if (!udp_receiver_has_more(receiver) && !read_socket(receiver)) return false;
  struct mmsghdr *message = &receiver->messages[receiver->next];
  size_t size = message->msg_len;
  receiver->source = ip_address_pack(&receiver->names[receiver->next]);
  *arrival = (struct port_arrival){.bytes = receiver->slots[receiver->next++],
                                   .size = size,
                                   .datagram_bytes = size,
                                   .source = &receiver->source};
  read_control(&message->msg_hdr, arrival);
  message->msg_hdr.msg_controllen = sizeof(union control_buffer);
  receiver->read_many |= arrival->datagram_bytes == size && size >= PORT_MIN_DATAGRAM_BYTES;
  return true;
}

void udp_receiver_expect_answer(struct udp_receiver *receiver) { receiver->read_many = false; }

bool udp_receiver_has_more(const struct udp_receiver *receiver) {
  return receiver->next < receiver->count;
}
