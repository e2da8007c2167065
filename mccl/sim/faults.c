#include "mccl/sim/faults.h"

#include "mccl/sim/dice.h"
#include "transport/os/clock.h"
#include "transport/reliable/bytes.h"
#include "transport/reliable/packet.h"

/* A policer's bucket holds the tokens for this long at its rate. */
#define POLICER_BURST_NS (5 * NS_PER_MS)

const char *fault_name(enum fault_kind kind) {
  static const char *const names[FAULT_KINDS] = {
      "loss",      "duplication", "reordering", "corruption",     "delay",    "cut",
      "dead path", "narrowing",   "marking",    "replay",         "straying", "pause",
      "jitter",    "policing",    "no ECN",     "no segmentation"};
  return names[kind];
}

static bool fits(int wanted, unsigned actual) { return wanted == ANY || wanted == (int)actual; }

static bool is_on(const struct fault *fault, uint64_t now_ns) {
  return fault->start_ns <= now_ns && now_ns < fault->end_ns;
}

static bool meets(const struct fault *fault, const struct datagram *datagram) {
  int from = datagram->from->owner.host, to = datagram->to->owner.host;
  if (fault->kind == FAULT_PAUSE) return false;
  if (fault->kind == FAULT_NARROWING && datagram->size <= fault->amount) return false;
  if (fault->kind == FAULT_NO_ECN && !datagram->ecn_capable) return false;
  if (fault->kind == FAULT_NO_SEGMENTATION && !datagram->segmented) return false;
  bool forth = fits(fault->from, from) && fits(fault->to, to);
  bool back = fits(fault->from, to) && fits(fault->to, from);
  return (forth || (back && fault->kind == FAULT_DEAD_PATH)) &&
         fits(fault->rail, datagram->to->rail) && fits(fault->flow, datagram->flow);
}

static struct datagram *copy_of(const struct datagram *datagram) {
  struct datagram *copy = datagram_make(datagram, datagram->bytes);
  if (copy->provenance == ORIGINAL) copy->provenance = COPY;
  copy->credits = 0;
  return copy;
}

/* Reservoir sampling gives every datagram so far the same chance to be in the recording. */
static void record(struct faults *faults, const struct datagram *datagram) {
  struct recording *recording = faults->recording;
  uint64_t slot = recording->seen++;
  if (slot >= RECORDING_DATAGRAMS) slot = draw(&faults->random) % recording->seen;
  if (slot >= RECORDING_DATAGRAMS) return;
  free(recording->datagrams[slot]);
  recording->datagrams[slot] = copy_of(datagram);
  recording->ports[slot] = datagram->to->number;
}

void recording_free(struct recording *recording) {
  for (int i = 0; i < RECORDING_DATAGRAMS; i++) free(recording->datagrams[i]);
}

static struct datagram *replay(struct faults *faults, const struct datagram *occasion) {
  const struct recording *recording =
      one_in(&faults->random, 2) ? faults->earlier : faults->recording;
  REQUIRE(recording && recording->seen > 0, "there is nothing to replay");
  int slot = draw_below(&faults->random, (int)min_u64(recording->seen, RECORDING_DATAGRAMS));
  struct datagram *old = copy_of(recording->datagrams[slot]);
  if (recording == faults->earlier) {
    old->provenance = INVALID;
    old->from = occasion->from;
    old->to = occasion->to->wire->ports[recording->ports[slot]];
  }
  return old;
}

static void stray(struct faults *faults, const struct datagram *datagram, event_fn next) {
  const struct wire *wire = datagram->to->wire;
  struct sim_port *to = wire->ports[draw_below(&faults->random, (int)wire->port_count)];
  if (to->owner.subject == datagram->to->owner.subject) return;
  struct datagram *copy = copy_of(datagram);
  copy->to = to;
  copy->provenance = INVALID;
  next(copy);
}

/* The header is corrupted more often than the body, because it is used before the tag is
 * checked. */
static void corrupt(uint64_t *random, struct datagram *datagram) {
  if (datagram->provenance == INVALID) return; /* a second flip could undo the first */
  datagram->provenance = INVALID;
  if (one_in(random, 4)) {
    datagram->size = draw(random) % datagram->size;
    return;
  }
  size_t among = one_in(random, 2) ? PACKET_HEADER_BYTES : datagram->size;
  size_t bit = draw(random) % (8 * among);
  datagram->bytes[bit / 8] ^= 1U << bit % 8;
}

/* Draws whether the fault applies to a datagram that it meets. */
static bool is_hit(struct faults *faults, int index) {
  const struct fault *fault = &faults->list[index];
  uint64_t *burst_left = &faults->burst_left[index];
  if (*burst_left == 0 && draw_below(&faults->random, 1000) < fault->permille)
    *burst_left = fault->kind == FAULT_LOSS ? 1 + draw(&faults->random) % fault->amount : 1;
  if (*burst_left == 0) return false;
  --*burst_left;
  faults->hits[fault->kind]++;
  return true;
}

/* Returns whether a token bucket has enough for the datagram. */
static bool conforms(struct faults *faults, const struct fault *fault, size_t size,
                     uint64_t now_ns) {
  uint64_t *full_ns = &faults->bucket_full_ns[fault - faults->list];
  if (*full_ns > now_ns + POLICER_BURST_NS) return false;
  *full_ns = max_u64(*full_ns, now_ns) + size * NS_PER_BYTE_AT_1_MBIT / fault->amount;
  return true;
}

/* Returns whether the datagram goes on. */
static bool apply(struct faults *faults, const struct fault *fault, struct datagram *datagram,
                  event_fn next) {
  switch (fault->kind) {
  case FAULT_DUPLICATION: {
    struct datagram *copy = copy_of(datagram);
    copy->late_ns += draw(&faults->random) % fault->amount;
    next(copy);
    return true;
  }
  case FAULT_REORDERING: datagram->late_ns += draw(&faults->random) % fault->amount; return true;
  case FAULT_CORRUPTION: corrupt(&faults->random, datagram); return true;
  case FAULT_DELAY: datagram->late_ns += fault->amount; return true;
  case FAULT_MARKING: datagram->congested = true; return true;
  case FAULT_REPLAY: next(replay(faults, datagram)); return true;
  case FAULT_STRAYING: stray(faults, datagram, next); return true;
  case FAULT_JITTER: datagram->jitter_ns += draw(&faults->random) % fault->amount; return true;
  case FAULT_POLICING:
    return conforms(faults, fault, datagram->size, datagram->to->wire->events->now_ns);
  default: return false;
  }
}

void faults_forward(struct faults *faults, struct datagram *datagram, event_fn next) {
  uint64_t now_ns = datagram->to->wire->events->now_ns;
  if (faults->recording) record(faults, datagram);
  if (faults->loss && draw(&faults->random) < faults->loss) {
    datagram_drop(datagram, fault_name(FAULT_LOSS));
    return;
  }
  for (int i = 0; i < faults->count; i++) {
    const struct fault *fault = &faults->list[i];
    if (!is_on(fault, now_ns) || !meets(fault, datagram) || !is_hit(faults, i) ||
        apply(faults, fault, datagram, next))
      continue;
    datagram_drop(datagram, fault_name(fault->kind));
    return;
  }
  next(datagram);
}

uint64_t faults_resume_ns(struct faults *faults, int host, uint64_t now_ns) {
  for (int i = 0; i < faults->count; i++) {
    const struct fault *fault = &faults->list[i];
    if (fault->kind != FAULT_PAUSE || !is_on(fault, now_ns) || !fits(fault->from, host)) continue;
    faults->hits[FAULT_PAUSE]++;
    return fault->end_ns;
  }
  return now_ns;
}

uint64_t faults_healed_ns(const struct faults *faults) {
  uint64_t healed_ns = 0;
  for (int i = 0; i < faults->count; i++)
    if (faults->list[i].end_ns != NEVER_NS) healed_ns = max_u64(healed_ns, faults->list[i].end_ns);
  return healed_ns;
}
