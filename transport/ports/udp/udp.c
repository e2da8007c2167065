#include "transport/ports/udp/udp.h"

#include <errno.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "transport/os/fork_guard.h"
#include "transport/os/socket_option.h"
#include "transport/ports/ip_address.h"
#include "transport/ports/udp/udp_receiver.h"

enum {
  SOCKET_BUFFER_BYTES = 4 << 20,
  /* A narrower MCCL_PORT_RANGE is probably a firewall opening, so it is saved for receiving
   * sockets. */
  WIDE_RANGE_PORTS = 256,
  /* A connected socket saves a route lookup on each send, which is a tenth of its cost. The first
   * few destinations get one, once the port has sent enough to be worth the descriptors. */
  MAX_CONNECTED_SOCKETS = 4,
  BATCHES_BEFORE_CONNECTING = 1024,
  /* After the kernel has refused to segment a batch, this many are sent without asking it. */
  UNSEGMENTED_BATCHES = 256,
};

struct udp_port {
  struct port port;
  struct interface interface;
  struct udp_options options;
  /* The socket of flow 0 also receives. The others only send, and are opened on first use. */
  int sockets[UDP_FLOWS];
  struct connected_socket {
    uint32_t address_id;
    int socket; /* replaces that of flow 0; -1 if it could not be opened */
  } connected[MAX_CONNECTED_SOCKETS];
  unsigned connected_count;
  uint64_t batches;
  bool has_gso; /* whether the kernel knows how to take a batch in one call */
  unsigned unsegmented_left;
  unsigned device_index; /* 0 unless sends must name the device */
  /* The part of the batch in `outgoing` that the socket has not yet accepted. */
  struct unsent {
    int socket;
    union address to;
    socklen_t to_size; /* 0 on a connected socket */
    uint8_t *bytes;
    size_t size, datagram_bytes;
    bool ecn_capable, segmented, names_device;
  } unsent;
  struct udp_receiver *receiver;
  _Alignas(64) uint8_t outgoing[UDP_MAX_BYTES];
};

static struct udp_port *udp_of(struct port *port) { return (struct udp_port *)port; }

/* The port also works on a kernel that lacks any of the options. On failure, returns -1 and sets
 * `reason`. */
static int open_socket(const struct udp_port *udp, union address *address,
                       struct error_text *reason) {
  int fd =
      fork_guard_own(socket(address->any.sa_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (fd < 0) {
    error_text_from_errno(reason, "open a UDP socket");
    return -1;
  }
  /* PMTUDISC_PROBE forbids fragmentation and ignores ICMP, which anyone can forge. */
  if (address->any.sa_family == AF_INET6) {
    socket_option_set(fd, IPPROTO_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_PROBE);
    socket_option_set(fd, IPPROTO_IPV6, IPV6_DONTFRAG, 1);
    socket_option_set(fd, IPPROTO_IPV6, IPV6_TCLASS, IPTOS_ECN_ECT0);
    socket_option_set(fd, IPPROTO_IPV6, IPV6_RECVTCLASS, 1);
  } else {
    socket_option_set(fd, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_PROBE);
    socket_option_set(fd, IPPROTO_IP, IP_TOS, IPTOS_ECN_ECT0);
    socket_option_set(fd, IPPROTO_IP, IP_RECVTOS, 1);
  }
  socket_option_set(fd, SOL_SOCKET, SO_SNDBUF, udp->options.buffer_bytes);
  if (interfaces_bind(fd, address, udp->options.ports, reason)) return fd;
  fork_guard_close(fd);
  return -1;
}

static bool may_open_more(const struct udp_port *udp) {
  struct port_range range = udp->options.ports;
  return !range.high || range.high - range.low + 1 >= WIDE_RANGE_PORTS;
}

/* Opens a socket that is used only for sending. Returns -1 on failure. */
static int open_sender(const struct udp_port *udp) {
  union address address = udp->interface.address;
  struct error_text unused;
  int fd = open_socket(udp, &address, &unused);
  if (fd >= 0) socket_option_set(fd, SOL_SOCKET, SO_RCVBUF, 0);
  return fd;
}

/* Returns -1 if the address has no connected socket. */
static int find_connected_socket(struct udp_port *udp, uint32_t address_id,
                                 const union address *to) {
  for (unsigned i = 0; i < udp->connected_count; i++)
    if (udp->connected[i].address_id == address_id) return udp->connected[i].socket;
  if (udp->connected_count == MAX_CONNECTED_SOCKETS || ++udp->batches < BATCHES_BEFORE_CONNECTING ||
      !may_open_more(udp))
    return -1;
  int fd = open_sender(udp);
  if (fd >= 0 && connect(fd, &to->any, address_size(to)) != 0) {
    fork_guard_close(fd);
    fd = -1;
  }
  udp->connected[udp->connected_count++] = (struct connected_socket){address_id, fd};
  return fd;
}

/* If a flow's own socket cannot be opened, it shares that of flow 0. */
static int flow_socket(struct udp_port *udp, unsigned flow) {
  if (udp->sockets[flow] >= 0) return udp->sockets[flow];
  int fd = open_sender(udp);
  return udp->sockets[flow] = fd >= 0 ? fd : udp->sockets[0];
}

static struct sockaddr *destination(struct unsent *unsent) {
  return unsent->to_size ? &unsent->to.any : NULL;
}

struct send_control {
  _Alignas(struct cmsghdr) char bytes[2 * CMSG_SPACE(sizeof(int)) +
                                      CMSG_SPACE(sizeof(struct in6_pktinfo))];
  size_t size;
};

static void add_control(struct send_control *control, int level, int type, const void *data,
                        size_t size) {
  struct cmsghdr header = {.cmsg_len = CMSG_LEN(size), .cmsg_level = level, .cmsg_type = type};
  memcpy(control->bytes + control->size, &header, sizeof header);
  memcpy(control->bytes + control->size + CMSG_LEN(0), data, size);
  control->size += CMSG_SPACE(size);
}

/* Returns where the unsent batch departs from its socket's options. */
static struct send_control describe_unsent(const struct udp_port *udp) {
  const union address *own = &udp->interface.address;
  bool is_v6 = own->any.sa_family == AF_INET6;
  int level = is_v6 ? IPPROTO_IPV6 : IPPROTO_IP;
  struct send_control control = {.size = 0};
  if (!udp->unsent.ecn_capable)
    add_control(&control, level, is_v6 ? IPV6_TCLASS : IP_TOS, &(int){IPTOS_ECN_NOT_ECT},
                sizeof(int));
  if (udp->unsent.names_device && is_v6) {
    struct in6_pktinfo from = {.ipi6_addr = own->v6.sin6_addr, .ipi6_ifindex = udp->device_index};
    add_control(&control, level, IPV6_PKTINFO, &from, sizeof from);
  } else if (udp->unsent.names_device) {
    struct in_pktinfo from = {.ipi_ifindex = (int)udp->device_index,
                              .ipi_spec_dst = own->v4.sin_addr};
    add_control(&control, level, IP_PKTINFO, &from, sizeof from);
  }
  return control;
}

static struct msghdr make_message(struct unsent *unsent, struct iovec *part,
                                  struct send_control *control) {
  return (struct msghdr){.msg_name = destination(unsent),
                         .msg_namelen = unsent->to_size,
                         .msg_iov = part,
                         .msg_iovlen = 1,
                         .msg_control = control->size ? control->bytes : NULL,
                         .msg_controllen = control->size};
}

/* Sends one datagram, or a batch for the kernel to segment. */
static ssize_t send_whole(struct unsent *unsent, struct send_control control) {
  if (unsent->size > unsent->datagram_bytes)
    add_control(&control, SOL_UDP, UDP_SEGMENT, &(uint16_t){unsent->datagram_bytes},
                sizeof(uint16_t));
  struct iovec part = {unsent->bytes, unsent->size};
  struct msghdr message = make_message(unsent, &part, &control);
  return sendmsg(unsent->socket, &message, 0);
}

/* Returns the number of bytes sent, or -1. */
static ssize_t send_separately(struct unsent *unsent, struct send_control control) {
  struct mmsghdr messages[PORT_MAX_BATCH];
  struct iovec parts[PORT_MAX_BATCH];
  unsigned count = 0;
  for (size_t done = 0; done < unsent->size; done += parts[count++].iov_len) {
    size_t rest = unsent->size - done, each = unsent->datagram_bytes;
    parts[count] = (struct iovec){unsent->bytes + done, rest < each ? rest : each};
    messages[count] = (struct mmsghdr){.msg_hdr = make_message(unsent, &parts[count], &control)};
  }
  int sent = sendmmsg(unsent->socket, messages, count, 0);
  if (sent <= 0) return -1;
  return (ssize_t)((unsigned)sent == count ? unsent->size : sent * unsent->datagram_bytes);
}

static ssize_t send_as_asked(struct udp_port *udp) {
  struct unsent *unsent = &udp->unsent;
  bool is_single = unsent->size <= unsent->datagram_bytes;
  if (is_single && unsent->ecn_capable && !unsent->names_device)
    return sendto(unsent->socket, unsent->bytes, unsent->size, 0, destination(unsent),
                  unsent->to_size);
  struct send_control control = describe_unsent(udp);
  return is_single || unsent->segmented ? send_whole(unsent, control)
                                        : send_separately(unsent, control);
}

static ssize_t send_some(struct udp_port *udp) {
  struct unsent *unsent = &udp->unsent;
  ssize_t sent = send_as_asked(udp);
  /* A connected socket reports an ICMP message about an earlier datagram by failing one send. */
  if (sent < 0 && errno != EAGAIN && !unsent->to_size) sent = send_as_asked(udp);
  if (sent >= 0 || (errno != EIO && errno != EINVAL && errno != EMSGSIZE)) return sent;
  if (unsent->segmented && unsent->size > unsent->datagram_bytes) {
    /* Either the route cannot segment or the datagrams are too large. If they can be sent
     * separately, the route is the cause. */
    unsent->segmented = false;
    sent = send_as_asked(udp);
    if (sent >= 0) udp->unsegmented_left = UNSEGMENTED_BATCHES;
  }
  if (sent < 0 && errno == EINVAL && !unsent->ecn_capable) {
    /* A sandbox may not let one send set its own ECN field. */
    unsent->ecn_capable = true;
    sent = send_as_asked(udp);
  }
  return sent;
}

/* Returns false if the socket is full and part of the batch is left for later. */
static bool drain(struct udp_port *udp) {
  struct unsent *unsent = &udp->unsent;
  while (unsent->size) {
    ssize_t sent = send_some(udp);
    if (sent < 0 && errno == EAGAIN) return false;
    if (sent < 0) udp->port.send_error = errno;
    size_t done = sent > 0 ? (size_t)sent : unsent->size;
    unsent->bytes += done;
    unsent->size -= done;
  }
  return true;
}

static bool udp_reserve(struct port *port, size_t datagram_bytes, unsigned count,
                        struct port_room *room) {
  struct udp_port *udp = udp_of(port);
  if (!drain(udp)) return false;
  if (count * datagram_bytes > UDP_BATCH_BYTES) count = UDP_BATCH_BYTES / datagram_bytes;
  *room = (struct port_room){.bytes = udp->outgoing, .stride = datagram_bytes, .count = count};
  return true;
}

static void udp_send(struct port *port, const struct port_batch *batch) {
  struct udp_port *udp = udp_of(port);
  union address to = ip_address_unpack(batch->address);
  bool any_source = batch->any_source || udp->interface.loopback;
  int connected =
      batch->flow || !any_source ? -1 : find_connected_socket(udp, batch->address_id, &to);
  udp->unsent = (struct unsent){
      .socket = connected >= 0 ? connected : flow_socket(udp, batch->flow),
      .to = to,
      .to_size = connected >= 0 ? 0 : address_size(&to),
      .bytes = udp->outgoing,
      .size = (batch->count - 1) * batch->datagram_bytes + batch->last_bytes,
      .datagram_bytes = batch->datagram_bytes,
      .ecn_capable = batch->ecn_capable,
      .segmented = batch->segmented && udp->has_gso && !udp->unsegmented_left,
      .names_device = udp->device_index &&
                      ip_address_reach(&udp->interface, batch->address, false) == REACH_DIRECT};
  if (batch->segmented && udp->unsegmented_left) udp->unsegmented_left--;
  drain(udp);
  udp_receiver_expect_answer(udp->receiver);
}

static bool udp_receive(struct port *port, struct port_arrival *arrival) {
  struct udp_port *udp = udp_of(port);
  drain(udp);
  bool arrived = udp_receiver_next(udp->receiver, arrival);
  /* Loopback has no NAT, and its senders use any socket. */
  if (udp->interface.loopback) arrival->source = NULL;
  return arrived;
}

static int udp_prepare_sleep(struct port *port, struct pollfd fds[PORT_MAX_DESCRIPTORS]) {
  struct udp_port *udp = udp_of(port);
  if (udp_receiver_has_more(udp->receiver)) return -1;
  fds[0] = (struct pollfd){.fd = udp->sockets[0], .events = POLLIN};
  if (!udp->unsent.size) return 1;
  fds[1] = (struct pollfd){.fd = udp->unsent.socket, .events = POLLOUT};
  return 2;
}

static enum port_reach udp_reach(const struct port *port, const struct port_address *address) {
  const struct udp_port *udp = (const struct udp_port *)port;
  return ip_address_reach(&udp->interface, address, udp->options.one_machine);
}

static void udp_close(struct port *port) {
  struct udp_port *udp = udp_of(port);
  for (unsigned flow = 1; flow < UDP_FLOWS; flow++)
    if (udp->sockets[flow] != udp->sockets[0]) fork_guard_close(udp->sockets[flow]);
  for (unsigned i = 0; i < udp->connected_count; i++) fork_guard_close(udp->connected[i].socket);
  fork_guard_close(udp->sockets[0]);
  free(udp->receiver);
  free(udp);
}

static const struct port_ops UDP_OPS = {.reserve = udp_reserve,
                                        .send = udp_send,
                                        .receive = udp_receive,
                                        .prepare_sleep = udp_prepare_sleep,
                                        .reach = udp_reach,
                                        .format = ip_address_format,
                                        .close = udp_close};

/* Returns the receive buffer's real size, because the kernel silently caps the request of a process
 * without CAP_NET_ADMIN. */
static int size_receive_buffer(int socket, int buffer_bytes) {
  if (!socket_option_set(socket, SOL_SOCKET, SO_RCVBUFFORCE, buffer_bytes))
    socket_option_set(socket, SOL_SOCKET, SO_RCVBUF, buffer_bytes);
  int granted = 0;
  getsockopt(socket, SOL_SOCKET, SO_RCVBUF, &granted, &(socklen_t){sizeof granted});
  return granted;
}

static void describe(struct udp_port *udp, const union address *bound, int granted_bytes) {
  const struct interface *interface = &udp->interface;
  unsigned headers = bound->any.sa_family == AF_INET6 ? UDP_V6_HEADERS_BYTES : UDP_V4_HEADERS_BYTES;
  udp->port = (struct port){.ops = &UDP_OPS,
                            .kind = PORT_UDP,
                            .address = ip_address_pack(bound),
                            .datagram_bytes = interface->mtu - headers,
                            .receive_credits = granted_bytes / UDP_CREDIT_BYTES,
                            .flows = may_open_more(udp) && !interface->loopback ? UDP_FLOWS : 1};
  snprintf(udp->port.device, sizeof udp->port.device, "%s", interface->name);
}

bool udp_shares_subnet(const struct interface *interface, const struct interface *list, int count) {
  for (int i = 0; i < count; i++) {
    struct port_address other = ip_address_pack(&list[i].address);
    if (strcmp(list[i].name, interface->name) != 0 &&
        ip_address_reach(interface, &other, false) == REACH_DIRECT)
      return true;
  }
  return false;
}

struct port *udp_open(const struct interface *interface, const struct udp_options *options,
                      struct error_text *reason) {
  if (interface->mtu < PORT_MIN_DATAGRAM_BYTES + UDP_V6_HEADERS_BYTES) {
    error_text_set(reason,
                   "%s has an MTU of %u; raise it to at least %d, or set MCCL_SOCKET_IFNAME",
                   interface->name, interface->mtu, PORT_MIN_DATAGRAM_BYTES + UDP_V6_HEADERS_BYTES);
    return NULL;
  }
  struct udp_port *udp = aligned_alloc(_Alignof(struct udp_port), sizeof *udp);
  if (!udp) {
    error_text_from_errno(reason, "allocate a UDP port");
    return NULL;
  }
  memset(udp, 0, offsetof(struct udp_port, outgoing));
  udp->interface = *interface;
  udp->options = *options;
  if (options->shares_subnet) udp->device_index = if_nametoindex(interface->name);
  if (!options->buffer_bytes) udp->options.buffer_bytes = SOCKET_BUFFER_BYTES;
  for (unsigned flow = 0; flow < UDP_FLOWS; flow++) udp->sockets[flow] = -1;

  union address bound = interface->address;
  int fd = udp->sockets[0] = open_socket(udp, &bound, reason);
  if (fd < 0) {
    free(udp);
    return NULL;
  }
  udp->receiver = udp_receiver_create(fd);
  if (!udp->receiver) {
    error_text_from_errno(reason, "allocate a UDP port's buffers");
    udp_close(&udp->port);
    return NULL;
  }
  udp->has_gso = socket_option_set(fd, SOL_UDP, UDP_SEGMENT, 0);
  describe(udp, &bound, size_receive_buffer(fd, udp->options.buffer_bytes));
  return &udp->port;
}
