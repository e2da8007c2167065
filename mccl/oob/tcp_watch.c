#include "mccl/oob/tcp_watch.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include "transport/os/clock.h"
#include "transport/os/socket_option.h"

enum {
  PROBE_SECONDS = 1, /* the least that Linux allows */
  SLACK_MS = 500,
  LOST_RETRANSMITS = 2, /* the second comes at least 600 ms after the data */
  STATE_SYN_SENT = 2,   /* glibc's header has this name, but not the whole of struct tcp_info */
};

static void start_probes(int socket) {
  socket_option_set(socket, IPPROTO_TCP, TCP_KEEPIDLE, PROBE_SECONDS);
  socket_option_set(socket, IPPROTO_TCP, TCP_KEEPINTVL, PROBE_SECONDS);
}

/* Data waits, and yet none is overdue. The other process has stopped reading, and its buffer is
 * full. If its window has shrunk, Linux probes with data that it does not count as resent. */
static bool is_window_closed(const struct tcp_info *info) {
  if (info->tcpi_unacked > 0) return info->tcpi_retransmits == 0;
  return info->tcpi_notsent_bytes > 0 && info->tcpi_probes <= 1;
}

bool tcp_watch_is_answered(struct tcp_watch *watch, int socket) {
  if (!watch->has_started) start_probes(socket);
  watch->has_started = true;
  struct tcp_info info = {0};
  socklen_t size = sizeof info;
  /* A sandbox may refuse the question. No host then counts as silent. */
  if (getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size) != 0) return true;
  if (info.tcpi_state == STATE_SYN_SENT) return false;

  uint64_t now_ns = clock_now_ns();
  if (info.tcpi_segs_in != watch->segments_in) watch->segment_ns = now_ns;
  watch->segments_in = info.tcpi_segs_in;
  uint32_t limit_ms = PROBE_SECONDS * 1000 + SLACK_MS + info.tcpi_rtt / 1000;
  if (info.tcpi_retransmits >= LOST_RETRANSMITS || info.tcpi_probes > LOST_RETRANSMITS)
    return false;
  if (info.tcpi_last_ack_recv <= limit_ms || info.tcpi_last_data_recv <= limit_ms) return true;
  /* With data waiting, this end probes ever more rarely, up to two minutes apart. The other end's
   * probes still arrive each second. They count only here, since they show just one direction. */
  return is_window_closed(&info) && now_ns - watch->segment_ns <= limit_ms * NS_PER_MS;
}

bool tcp_watch_is_acknowledged(int socket) {
  struct tcp_info info = {0};
  socklen_t size = sizeof info;
  getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size);
  return info.tcpi_unacked == 0 && info.tcpi_probes == 0;
}

uint64_t tcp_watch_round_trip_ns(int socket) {
  struct tcp_info info = {0};
  socklen_t size = sizeof info;
  getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size);
  return info.tcpi_min_rtt == UINT32_MAX ? 0 : info.tcpi_min_rtt * NS_PER_US;
}
