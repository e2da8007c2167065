#include "transport/reliable/pmtud.h"

#include "transport/os/clock.h"
#include "transport/ports/port.h"
#include "transport/reliable/bytes.h"
#include "transport/reliable/packet.h"

/* At 5% loss each way, five strikes in a row befall one good size in 100,000. */
enum { STRIKES = 5, SUSPICIOUS_BATCHES = 4 };

/* After so many, data does not wait for the verdict. Sent again and again at a size that fails, it
 * could keep a port too busy for the probes that would give one. */
enum { HOPELESS_BATCHES = 32 };

#define RETRY_NS (10 * NS_PER_S)

/* The largest datagram within `bytes` that data would fill. */
static uint32_t useful(uint32_t bytes) {
  return packet_fragment_bytes(bytes) + PACKET_OVERHEAD_BYTES;
}

static void start_trial(struct sizing *sizing, uint32_t bytes) {
  sizing->trial_bytes = bytes;
  sizing->strikes = 0;
}

static void search_from_limit(struct sizing *sizing) {
  sizing->ceiling_bytes = sizing->limit_bytes;
  start_trial(sizing, sizing->limit_bytes > sizing->datagram_bytes ? sizing->limit_bytes : 0);
}

static void bisect(struct sizing *sizing, uint64_t now_ns) {
  uint32_t low = sizing->datagram_bytes, high = sizing->ceiling_bytes;
  start_trial(sizing, high > low ? useful((low + high + PACKET_UNIT_BYTES) / 2) : 0);
  sizing->retry_ns = now_ns + RETRY_NS;
}

void sizing_init(struct sizing *sizing, uint32_t limit_bytes) {
  *sizing = (struct sizing){.datagram_bytes = useful(least(limit_bytes, PORT_MIN_DATAGRAM_BYTES)),
                            .limit_bytes = useful(least(limit_bytes, PACKET_MAX_BYTES))};
  search_from_limit(sizing);
}

void sizing_on_passed(struct sizing *sizing, uint32_t datagram_bytes, uint64_t now_ns) {
  if (!sizing->trial_bytes || datagram_bytes != sizing->trial_bytes) return;
  sizing->datagram_bytes = datagram_bytes;
  sizing->lost_batches = 0;
  bisect(sizing, now_ns);
}

void sizing_on_strike(struct sizing *sizing, uint64_t now_ns) {
  if (++sizing->strikes < STRIKES) return;
  if (sizing->trial_bytes == sizing->datagram_bytes)
    sizing->datagram_bytes = useful(PORT_MIN_DATAGRAM_BYTES);
  sizing->ceiling_bytes = sizing->trial_bytes - PACKET_UNIT_BYTES;
  sizing->lost_batches = 0;
  bisect(sizing, now_ns);
}

void sizing_on_data(struct sizing *sizing, uint32_t datagram_bytes, bool lost, uint64_t now_ns) {
  if (datagram_bytes > PORT_MIN_DATAGRAM_BYTES && datagram_bytes <= sizing->datagram_bytes)
    sizing->lost_batches = lost ? sizing->lost_batches + 1 : 0;
  if (sizing->trial_bytes && sizing->lost_batches >= HOPELESS_BATCHES) {
    sizing->datagram_bytes = useful(PORT_MIN_DATAGRAM_BYTES);
    sizing->lost_batches = 0;
  }
  if (sizing->trial_bytes) return;
  if (sizing->lost_batches >= SUSPICIOUS_BATCHES)
    start_trial(sizing, sizing->datagram_bytes);
  else if (sizing->datagram_bytes < sizing->limit_bytes && now_ns >= sizing->retry_ns)
    search_from_limit(sizing);
}
