#include "transport/ports/tcp/tcp_pacing.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <sys/socket.h>

/* An overflow costs at least this many segments, and more than random loss would. */
enum { OVERFLOW_SEGMENTS = 64, OVERFLOW_ONE_IN = 100 };
/* On a shorter path, the kernel repairs a loss before the send buffer is full. */
enum { LONG_ROUND_TRIP_US = 2000 };

void tcp_pacing_update(struct tcp_pacing *pacing, int socket) {
  struct tcp_info info = {0};
  getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
  if (info.tcpi_delivery_rate > pacing->highest_rate)
    pacing->highest_rate = info.tcpi_delivery_rate;
  bool has_overflowed = info.tcpi_min_rtt >= LONG_ROUND_TRIP_US &&
                        info.tcpi_total_retrans >= OVERFLOW_SEGMENTS &&
                        info.tcpi_total_retrans > info.tcpi_segs_out / OVERFLOW_ONE_IN;
  uint64_t limit = pacing->highest_rate + pacing->highest_rate / 10;
  if (limit == pacing->limit || !(pacing->limit || has_overflowed)) return;
  pacing->limit = limit;
  setsockopt(socket, SOL_SOCKET, SO_MAX_PACING_RATE, &limit, sizeof limit);
}
