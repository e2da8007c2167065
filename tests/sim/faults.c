#include "tests/sim/faults.h"

#include "tests/sim/dice.h"
#include "transport/os/clock.h"
#include "transport/reliable/bytes.h"
#include "transport/reliable/packet.h"

const char *fault_name(enum fault_kind kind) {
  static const char *const names[FAULT_KINDS] = {
      "loss",      "duplication", "reordering", "corruption", "delay",    "cut",
      "dead path", "narrowing",   "marking",    "replay",     "straying", "pause"};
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

static void replay(struct faults *faults, struct wire *wire, const struct datagram *occasion) {
  const struct recording *recording =
      one_in(&faults->random, 2) ? faults->earlier : faults->recording;
  REQUIRE(recording && recording->seen > 0, "there is nothing to replay");
  int slot = draw_below(&faults->random, (int)min_u64(recording->seen, RECORDING_DATAGRAMS));
  struct datagram *old = copy_of(recording->datagrams[slot]);
  if (recording == faults->earlier) {
    old->provenance = INVALID;
    old->from = occasion->from;
    old->to = wire->ports[recording->ports[slot]];
  }
  wire_inject(wire, old);
}

static void stray(struct faults *faults, struct wire *wire, const struct datagram *datagram) {
  struct sim_port *to = wire->ports[draw_below(&faults->random, (int)wire->port_count)];
  if (to->owner.subject == datagram->to->owner.subject) return;
  struct datagram *copy = copy_of(datagram);
  copy->to = to;
  copy->provenance = INVALID;
  wire_inject(wire, copy);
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

static bool probe_losses(struct faults *faults, int index) {
  const struct fault *fault = &faults->list[index];
  uint64_t *burst_left = &faults->burst_left[index];
  if (*burst_left == 0 && draw_below(&faults->random, 1000) < fault->permille)
    *burst_left = fault->kind == FAULT_LOSS ? 1 + draw(&faults->random) % fault->amount : 1;
  if (*burst_left == 0) return false;
  --*burst_left;
  faults->probe_losses[fault->kind]++;
  return true;
}

/* Returns whether the datagram goes on. */
static bool apply(struct faults *faults, const struct fault *fault, struct wire *wire,
                  struct datagram *datagram) {
  switch (fault->kind) {
  case FAULT_DUPLICATION: {
    struct datagram *copy = copy_of(datagram);
    copy->late_ns += draw(&faults->random) % fault->amount;
    wire_inject(wire, copy);
    return true;
  }
  case FAULT_REORDERING: datagram->late_ns += draw(&faults->random) % fault->amount; return true;
  case FAULT_CORRUPTION: corrupt(&faults->random, datagram); return true;
  case FAULT_DELAY: datagram->late_ns += fault->amount; return true;
  case FAULT_MARKING: datagram->congested = true; return true;
  case FAULT_REPLAY: replay(faults, wire, datagram); return true;
  case FAULT_STRAYING: stray(faults, wire, datagram); return true;
  default: return false;
  }
}

void faults_forward(struct faults *faults, struct wire *wire, struct datagram *datagram) {
  if (faults->recording) record(faults, datagram);
  for (int i = 0; i < faults->count; i++) {
    const struct fault *fault = &faults->list[i];
    if (!is_on(fault, wire->events->now_ns) || !meets(fault, datagram) ||
        !probe_losses(faults, i) || apply(faults, fault, wire, datagram))
      continue;
    wire_drop(wire, datagram, fault_name(fault->kind));
    return;
  }
  wire_inject(wire, datagram);
}

uint64_t faults_resume_ns(struct faults *faults, int host, uint64_t now_ns) {
  for (int i = 0; i < faults->count; i++) {
    const struct fault *fault = &faults->list[i];
    if (fault->kind != FAULT_PAUSE || !is_on(fault, now_ns) || !fits(fault->from, host)) continue;
    faults->probe_losses[FAULT_PAUSE]++;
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
