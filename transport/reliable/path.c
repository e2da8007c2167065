#include "transport/reliable/path.h"

#include "transport/os/clock.h"
#include "transport/reliable/bytes.h"
#include "transport/reliable/packet.h"

/* Beyond two round trips. Silence on a clean path is nearly always a peer that is not running; on
 * one that has just lost a packet, it is worth a probe much sooner. */
#define CLEAN_PATIENCE_NS (2 * NS_PER_MS)
#define LOSSY_PATIENCE_NS (100 * NS_PER_US)
#define LOSSY_FOR_NS NS_PER_S
#define LONGEST_BACKOFF_NS (250 * NS_PER_MS)
#define LEAST_REORDER_NS (50 * NS_PER_US)

enum { MAX_BACKOFF = 12 };

uint64_t path_probe_deadline(const struct path *path) {
  if (path->urgent) return 0;
  bool lossy = path_lost_within(path, LOSSY_FOR_NS, path->timer_ns);
  uint64_t timeout_ns =
      2 * path->congestion.round_trip_ns + (lossy ? LOSSY_PATIENCE_NS : CLEAN_PATIENCE_NS);
  /* Data that arrives puts a probe off, but not a search for the size. */
  uint64_t since_ns = path->sizing.trial_bytes ? path->probe_ns : path->timer_ns;
  return since_ns + most(timeout_ns, least(timeout_ns << path->backoff, LONGEST_BACKOFF_NS));
}

void path_on_probe_sent(struct path *path, uint64_t counter, uint32_t trial_bytes,
                        uint64_t now_ns) {
  if (path->unanswered++ == 0) path->silent_since_ns = now_ns;
  if (!path->urgent) path->backoff = least(path->backoff + 1, MAX_BACKOFF);
  path->urgent = false;
  path->probe_counter = counter;
  path->probe_trial_bytes = trial_bytes;
  path->probe_ns = path->timer_ns = now_ns;
}

static void hear(struct path *path, uint64_t counter, uint64_t now_ns) {
  path->delivered = most(path->delivered, counter + 1);
  path->unanswered = 0;
  path->heard_ns = now_ns;
}

void path_on_reply(struct path *path, uint64_t counter, uint32_t datagram_bytes, uint64_t now_ns) {
  hear(path, counter, now_ns);
  path->live = true;
  struct sizing *sizing = &path->sizing;
  if (datagram_bytes > PACKET_OVERHEAD_BYTES) sizing_on_passed(sizing, datagram_bytes, now_ns);
  /* Backing off goes on until the latest probe is answered, however long the round trip. */
  if (counter != path->probe_counter) return;
  if (sizing->trial_bytes && sizing->trial_bytes == path->probe_trial_bytes)
    sizing_on_strike(sizing, now_ns);
  path->urgent = sizing->trial_bytes;
  if (path->urgent || path->congestion.in_flight_bytes) path->backoff = 0;
}

void path_on_data_sent(struct path *path, uint64_t bytes, uint64_t now_ns) {
  if (!path->unanswered) {
    path->timer_ns = now_ns;
    path->backoff = 0;
  }
  path->unasked_bytes += bytes;
  congestion_on_sent(&path->congestion, bytes, now_ns);
}

void path_on_bulk_sent(struct path *path, uint64_t now_ns) {
  if (!path->unanswered) path->timer_ns = now_ns;
}

void path_on_data_arrived(struct path *path, uint64_t counter, uint64_t now_ns) {
  hear(path, counter, now_ns);
  path->timer_ns = now_ns;
  path->backoff = 0;
  path->unasked_bytes = least(path->unasked_bytes, path->congestion.in_flight_bytes);
}

void path_on_data_lost(struct path *path, uint64_t counter, uint64_t now_ns) {
  path->last_lost = counter + 1;
  path->lost_ns = now_ns;
  path->reorder_ns -= (path->reorder_ns + 15) / 16;
}

void path_on_reordering(struct path *path) {
  uint64_t round_trip_ns = path->congestion.round_trip_ns;
  uint64_t wider_ns = most(2 * path->reorder_ns, most(round_trip_ns / 4, LEAST_REORDER_NS));
  path->reorder_ns = least(wider_ns, round_trip_ns + CLEAN_PATIENCE_NS);
  path->last_lost = 0;
}

bool path_gives_up(const struct path *path, uint64_t sent_ns, uint64_t now_ns) {
  return !path->reorder_ns || now_ns >= sent_ns + path->congestion.round_trip_ns + path->reorder_ns;
}
