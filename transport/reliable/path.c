#include "transport/reliable/path.h"

#include "transport/os/clock.h"
#include "transport/reliable/bytes.h"
#include "transport/reliable/packet.h"

/* The probe timeout is two round trips plus one of these. Silence on a path without loss nearly
 * always means that the peer is descheduled. A path that lost a packet recently is probed much
 * sooner. */
#define CLEAN_PTO_NS (2 * NS_PER_MS)
#define LOSSY_PTO_NS (100 * NS_PER_US)
#define LOSSY_FOR_NS NS_PER_S
/* The timeout doubles only up to this, so that a path that comes back is noticed soon. */
#define MAX_BACKOFF_NS (250 * NS_PER_MS)
#define MIN_REORDER_NS (50 * NS_PER_US)

enum { MAX_BACKOFF = 12 }; /* doublings, which take the shortest timeout past MAX_BACKOFF_NS */
/* The reordering window narrows only after this many round trips without reordering. */
enum { ORDERLY_ROUND_TRIPS = 16 };

uint64_t path_probe_deadline(const struct path *path, uint64_t peer_delay_ns) {
  if (path->urgent) return 0;
  bool lossy = path_lost_within(path, LOSSY_FOR_NS, path->timer_ns);
  uint64_t timeout_ns =
      2 * path->congestion.round_trip_ns + peer_delay_ns + (lossy ? LOSSY_PTO_NS : CLEAN_PTO_NS);
  /* Acknowledged data postpones a probe, unless an MTU search is in progress. */
  uint64_t since_ns = path->pmtud.mtu_probe_bytes ? path->probe_ns : path->timer_ns;
  return since_ns + max_u64(timeout_ns, min_u64(timeout_ns << path->backoff, MAX_BACKOFF_NS));
}

void path_on_probe_sent(struct path *path, uint64_t packet_number, uint32_t mtu_probe_bytes,
                        uint64_t now_ns) {
  if (path->unanswered++ == 0) path->silent_since_ns = now_ns;
  if (!path->urgent) path->backoff = min_u64(path->backoff + 1, MAX_BACKOFF);
  path->urgent = false;
  path->probe_packet_number = packet_number;
  /* A padded probe may take the small one with it, so it stays on trial until any is answered. */
  if (mtu_probe_bytes) path->last_mtu_probe_bytes = mtu_probe_bytes;
  path->probe_ns = path->timer_ns = now_ns;
}

static void note_delivery(struct path *path, uint64_t packet_number, uint64_t now_ns) {
  path->delivered = max_u64(path->delivered, packet_number + 1);
  path->unanswered = 0;
  path->heard_ns = now_ns;
}

void path_on_reply(struct path *path, uint64_t packet_number, uint32_t datagram_bytes,
                   uint64_t now_ns) {
  note_delivery(path, packet_number, now_ns);
  path->live = true;
  struct pmtud *pmtud = &path->pmtud;
  if (datagram_bytes > PACKET_OVERHEAD_BYTES) pmtud_on_passed(pmtud, datagram_bytes, now_ns);
  /* The backoff keeps growing until the latest probe is answered, so it adapts to any round
   * trip. */
  if (packet_number != path->probe_packet_number) return;
  if (pmtud->mtu_probe_bytes && pmtud->mtu_probe_bytes == path->last_mtu_probe_bytes)
    pmtud_on_probe_loss(pmtud, now_ns);
  path->last_mtu_probe_bytes = 0;
  path->urgent = pmtud->mtu_probe_bytes;
  if (path->urgent || path->congestion.in_flight_bytes) path->backoff = 0;
}

void path_on_data_sent(struct path *path, uint64_t bytes, bool after_pause, uint64_t now_ns) {
  if (!path->unanswered) {
    path->timer_ns = now_ns;
    path->backoff = 0;
  }
  path->bytes_since_ack_request += bytes;
  path->sent_ns = now_ns;
  congestion_on_sent(&path->congestion, bytes, after_pause, now_ns);
}

void path_on_bulk_sent(struct path *path, uint64_t now_ns) {
  if (!path->unanswered) path->timer_ns = now_ns;
}

void path_on_data_arrived(struct path *path, uint64_t packet_number, uint64_t now_ns) {
  note_delivery(path, packet_number, now_ns);
  path->timer_ns = now_ns;
  path->backoff = 0;
  path->bytes_since_ack_request =
      min_u64(path->bytes_since_ack_request, path->congestion.in_flight_bytes);
}

void path_on_data_lost(struct path *path, uint64_t packet_number, uint64_t now_ns) {
  uint64_t round_trip_ns = path->congestion.round_trip_ns;
  /* One packet is watched for long enough to arrive, however many are declared lost after it. */
  if (!path->last_lost || now_ns > path->last_lost_ns + round_trip_ns + path->reorder_ns) {
    path->last_lost = packet_number + 1;
    path->last_lost_ns = now_ns;
  }
  path->lost_ns = now_ns;
  if (now_ns > path->reordered_ns + ORDERLY_ROUND_TRIPS * round_trip_ns)
    path->reorder_ns -= (path->reorder_ns + 15) / 16;
}

static void widen_reordering(struct path *path, uint64_t wider_ns, uint64_t now_ns) {
  path->reorder_ns = min_u64(max_u64(max_u64(wider_ns, MIN_REORDER_NS), path->reorder_ns),
                             path->congestion.round_trip_ns + CLEAN_PTO_NS);
  path->reordered_ns = now_ns;
}

void path_on_reordering(struct path *path, uint64_t now_ns) {
  widen_reordering(path, max_u64(2 * path->reorder_ns, path->congestion.round_trip_ns / 4), now_ns);
  path->last_lost = 0;
}

void path_on_late_arrival(struct path *path, uint64_t round_trip_ns, uint64_t now_ns) {
  uint64_t late_ns = saturating_sub(round_trip_ns, path->congestion.round_trip_ns);
  widen_reordering(path, late_ns + late_ns / 2, now_ns);
}

/* A long path expects reordering from the start, since a false loss would end start-up early. */
uint64_t path_loss_deadline(const struct path *path, uint64_t sent_ns) {
  const struct congestion *congestion = &path->congestion;
  uint64_t reorder_ns = path->reorder_ns;
  if (congestion_is_starting(congestion))
    reorder_ns = max_u64(reorder_ns, congestion->round_trip_ns / 4);
  return reorder_ns ? sent_ns + congestion->round_trip_ns + reorder_ns : 0;
}
