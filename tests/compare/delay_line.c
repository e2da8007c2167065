/* delay_line HOSTS ROUND_TRIP_MS MBIT LOSS_PERCENT JITTER_MS
 *
 * The wide-area switch of scripts/hosts, which works on kernels without netem. It makes the tun
 * devices wan0, wan1, ... and carries IPv4 packets for 10.77.0.(i + 1) to wan i. Each output has a
 * rate and a drop-tail queue of half a round trip, or 5 ms if that is more. Jitter adds delay, and
 * never reorders. It runs until it is killed. */
#include <fcntl.h>
#include <linux/if_tun.h>
#include <linux/virtio_net.h>
#include <math.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

enum {
  MAX_HOSTS = 64,
  READS_IN_TURN = 32,
  UDP_OFFLOADS = 0x20 | 0x40, /* TUN_F_USO4 and TUN_F_USO6, from Linux 6.2 */
  TCP_HEADER_BYTES = 52,      /* with IP's, and a timestamp */
  UDP_HEADER_BYTES = 28,
  TIMER_SLACK_NS = 1000,
};
static const double MIN_QUEUE_SECONDS = 0.005, MAX_SLEEP_SECONDS = 0.5;

struct packet {
  struct packet *next;
  double due;
  size_t size;
  unsigned char bytes[];
};

static struct output {
  struct packet *first, *last;
  double busy_until;
} outputs[MAX_HOSTS];
static struct pollfd devices[MAX_HOSTS];
static int hosts;
static double one_way_seconds, bytes_per_second, loss, jitter_seconds;

static _Noreturn void fail(const char *what) {
  perror(what);
  exit(1);
}

static double now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return (double)t.tv_sec + (double)t.tv_nsec * 1e-9;
}

/* Batches pass whole, for TCP and UDP alike, unless single packets have to be lost or the kernel
 * cannot pass those of UDP. */
static int open_device(int host) {
  struct ifreq request = {.ifr_flags = IFF_TUN | IFF_NO_PI | IFF_VNET_HDR};
  snprintf(request.ifr_name, IFNAMSIZ, "wan%d", host);
  int fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK);
  if (fd < 0 || ioctl(fd, TUNSETIFF, &request) != 0) fail("delay_line: /dev/net/tun");
  unsigned batches = TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO6 | UDP_OFFLOADS;
  if ((loss > 0 || ioctl(fd, TUNSETOFFLOAD, batches) != 0) &&
      ioctl(fd, TUNSETOFFLOAD, TUN_F_CSUM) != 0)
    fail("delay_line: TUNSETOFFLOAD");
  return fd;
}

static void accept_packet(const unsigned char *bytes, size_t size) {
  struct virtio_net_hdr batch;
  struct iphdr ip;
  if (size < sizeof batch + sizeof ip) return;
  memcpy(&batch, bytes, sizeof batch);
  memcpy(&ip, bytes + sizeof batch, sizeof ip);
  int host = (int)(ntohl(ip.daddr) & 0xff) - 1;
  if (ip.version != 4 || host < 0 || host >= hosts || drand48() < loss) return;

  struct output *output = &outputs[host];
  double time = now();
  if (output->busy_until - time > fmax(one_way_seconds, MIN_QUEUE_SECONDS)) return;
  size_t more_headers = batch.gso_type ? size / batch.gso_size : 0;
  size_t header_bytes = ip.protocol == IPPROTO_TCP ? TCP_HEADER_BYTES : UDP_HEADER_BYTES;
  size_t wire_bytes = size - sizeof batch + more_headers * header_bytes;
  output->busy_until = fmax(output->busy_until, time) + (double)wire_bytes / bytes_per_second;

  struct packet *packet = malloc(sizeof *packet + size);
  if (!packet) fail("delay_line");
  double due = output->busy_until + one_way_seconds + jitter_seconds * drand48();
  *packet = (struct packet){.due = due, .size = size};
  memcpy(packet->bytes, bytes, size);
  *(output->first ? &output->last->next : &output->first) = packet;
  output->last = packet;
}

static void receive(int fd) {
  static unsigned char bytes[1 << 17];
  for (int i = 0; i < READS_IN_TURN; i++) {
    ssize_t size = read(fd, bytes, sizeof bytes);
    if (size <= 0) return;
    accept_packet(bytes, (size_t)size);
  }
}

/* Returns the seconds until the next packet is due. */
static double deliver(void) {
  double time = now(), next = time + MAX_SLEEP_SECONDS;
  for (int host = 0; host < hosts; host++) {
    struct packet *packet;
    while ((packet = outputs[host].first) && packet->due <= time) {
      /* A packet that the host refuses is lost. */
      (void)!write(devices[host].fd, packet->bytes, packet->size);
      outputs[host].first = packet->next;
      free(packet);
    }
    if (packet) next = fmin(next, packet->due);
  }
  return fmax(next - now(), 0);
}

static double read_number(const char *what, const char *text, double least, double most) {
  char *end;
  double value = strtod(text, &end);
  if (end != text && !*end && value >= least && value <= most) return value;
  fprintf(stderr, "delay_line: %s must be from %g to %g, not '%s'\n", what, least, most, text);
  exit(2);
}

int main(int argc, char **argv) {
  if (argc != 6) {
    fputs("usage: delay_line HOSTS ROUND_TRIP_MS MBIT LOSS_PERCENT JITTER_MS\n", stderr);
    return 2;
  }
  hosts = (int)read_number("the number of hosts", argv[1], 1, MAX_HOSTS);
  one_way_seconds = read_number("the round trip in ms", argv[2], 0, 1e4) / 2e3;
  bytes_per_second = read_number("the rate in Mb/s", argv[3], 1, 1e5) * 1e6 / 8;
  loss = read_number("the loss in percent", argv[4], 0, 100) / 100;
  jitter_seconds = read_number("the jitter in ms", argv[5], 0, 1e4) / 1e3;
  prctl(PR_SET_TIMERSLACK, TIMER_SLACK_NS);
  for (int host = 0; host < hosts; host++)
    devices[host] = (struct pollfd){.fd = open_device(host), .events = POLLIN};

  for (;;) {
    ppoll(devices, (nfds_t)hosts, &(struct timespec){.tv_nsec = (long)(deliver() * 1e9)}, NULL);
    for (int host = 0; host < hosts; host++)
      if (devices[host].revents) receive(devices[host].fd);
  }
}
