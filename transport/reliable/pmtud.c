#include "transport/reliable/pmtud.h"

#include "transport/os/clock.h"
#include "transport/ports/port.h"
#include "transport/reliable/bytes.h"
#include "transport/reliable/packet.h"

/* At 5% loss each way, a size that works loses five probes in a row once in 100,000 searches. */
enum { MAX_PROBE_LOSSES = 5 };
/* After this many lost batches of large datagrams, their size is probed again. */
enum { SUSPICIOUS_BATCHES = 4 };

/* After this many lost batches, data drops to the minimum size without waiting for the search.
 * Retransmissions at a size that fails could otherwise keep the port too busy to send the
 * probes. */
enum { BLACK_HOLE_BATCHES = 32 };

/* After this many lost batches within the minimum size, the path may not carry that size. */
enum { BELOW_MINIMUM_BATCHES = 16 };

/* A path that carries less than its ports' limit searches again this often. */
#define RETRY_NS (10 * NS_PER_S)

/* Returns the largest datagram size within `bytes` that holds a whole number of units. */
static uint32_t round_to_units(uint32_t bytes) {
  return packet_fragment_bytes(bytes) + PACKET_OVERHEAD_BYTES;
}

static void start_mtu_probe(struct pmtud *pmtud, uint32_t bytes) {
  pmtud->mtu_probe_bytes = bytes;
  pmtud->probe_losses = 0;
}

static void search_from_limit(struct pmtud *pmtud) {
  pmtud->ceiling_bytes = pmtud->limit_bytes;
  start_mtu_probe(pmtud, pmtud->limit_bytes > pmtud->datagram_bytes ? pmtud->limit_bytes : 0);
}

static void bisect(struct pmtud *pmtud, uint64_t now_ns) {
  uint32_t low = pmtud->datagram_bytes, high = pmtud->ceiling_bytes;
  start_mtu_probe(pmtud, high > low ? round_to_units((low + high + PACKET_UNIT_BYTES) / 2) : 0);
  pmtud->retry_ns = now_ns + RETRY_NS;
}

void pmtud_init(struct pmtud *pmtud, uint32_t limit_bytes) {
  *pmtud = (struct pmtud){.datagram_bytes =
                              round_to_units(min_u64(limit_bytes, PORT_MIN_DATAGRAM_BYTES)),
                          .limit_bytes = round_to_units(min_u64(limit_bytes, PACKET_MAX_BYTES))};
  search_from_limit(pmtud);
}

void pmtud_on_passed(struct pmtud *pmtud, uint32_t datagram_bytes, uint64_t now_ns) {
  if (!pmtud->mtu_probe_bytes || datagram_bytes != pmtud->mtu_probe_bytes) return;
  pmtud->datagram_bytes = datagram_bytes;
  pmtud->lost_batches = 0;
  bisect(pmtud, now_ns);
}

void pmtud_on_probe_loss(struct pmtud *pmtud, uint64_t now_ns) {
  if (++pmtud->probe_losses < MAX_PROBE_LOSSES) return;
  if (pmtud->mtu_probe_bytes == pmtud->datagram_bytes)
    pmtud->datagram_bytes = round_to_units(PORT_MIN_DATAGRAM_BYTES);
  pmtud->ceiling_bytes = pmtud->mtu_probe_bytes - PACKET_UNIT_BYTES;
  pmtud->lost_batches = 0;
  bisect(pmtud, now_ns);
}

void pmtud_on_data(struct pmtud *pmtud, uint32_t datagram_bytes, bool lost, uint64_t now_ns) {
  pmtud->lost_small_batches =
      lost ? pmtud->lost_small_batches + (datagram_bytes <= PORT_MIN_DATAGRAM_BYTES) : 0;
  if (datagram_bytes > PORT_MIN_DATAGRAM_BYTES && datagram_bytes <= pmtud->datagram_bytes)
    pmtud->lost_batches = lost ? pmtud->lost_batches + 1 : 0;
  if (pmtud->mtu_probe_bytes && pmtud->lost_batches >= BLACK_HOLE_BATCHES) {
    pmtud->datagram_bytes = round_to_units(PORT_MIN_DATAGRAM_BYTES);
    pmtud->lost_batches = 0;
  }
  if (pmtud->mtu_probe_bytes) return;
  if (pmtud->lost_batches >= SUSPICIOUS_BATCHES)
    start_mtu_probe(pmtud, pmtud->datagram_bytes);
  else if (pmtud->datagram_bytes < pmtud->limit_bytes && now_ns >= pmtud->retry_ns)
    search_from_limit(pmtud);
}

uint32_t pmtud_plain_probe_bytes(const struct pmtud *pmtud) {
  return pmtud->lost_small_batches < BELOW_MINIMUM_BATCHES ? PACKET_OVERHEAD_BYTES
                                                           : PORT_MIN_DATAGRAM_BYTES;
}
