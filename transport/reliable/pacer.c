#include "transport/reliable/pacer.h"

enum {
  /* Start-up ends at the latest after this many rounds in which the throughput has hardly grown. */
  PLATEAU_ROUNDS = 3,
  CRUISE_ROUNDS = 6,
  /* The probes of a flow that has most of a queue would keep making the others lose packets. */
  MAJOR_CRUISE_ROUNDS = 14,
  QUIET_ROUNDS = 3,
  /* After this many probes in a row have paid without a queue, the estimate is far too low. */
  PROBES_BEFORE_STARTUP = 4,
  /* A doubtful round trip is measured after 1, 4 and 16 cycles, and then every so many. */
  MOST_CYCLES = 64,
  /* A probe adds from a quarter to a sixteenth. It adds less where the queue is too shallow. */
  LEAST_PROBE_SHIFT = 2,
  MOST_PROBE_SHIFT = 4,
};

void pacer_init(struct pacer *pacer) { *pacer = (struct pacer){.probe_shift = LEAST_PROBE_SHIFT}; }

uint64_t pacer_rate(const struct pacer *pacer, uint64_t bandwidth) {
  switch (pacer->phase) {
  case PACER_STARTUP: return 2 * bandwidth;
  case PACER_PROBE: return bandwidth + pacer_probe_share(pacer, bandwidth);
  case PACER_SETTLE:
  case PACER_DRAIN: return bandwidth - (pacer->queued ? pacer_probe_share(pacer, bandwidth) : 0);
  case PACER_PROBE_ROUND_TRIP: return bandwidth / 8 + 1;
  default:
    if (pacer->eager) return bandwidth + bandwidth / 8;
    return bandwidth - (pacer->queued ? bandwidth / 16 : 0);
  }
}

static void enter(struct pacer *pacer, enum pacer_phase phase, uint64_t bandwidth) {
  pacer->phase = phase;
  pacer->rounds = 0;
  pacer->base_bandwidth = bandwidth;
  /* The queue that the last round has built shows only in the next. */
  pacer->queued |= phase == PACER_DRAIN || phase == PACER_SETTLE;
}

void pacer_end_startup(struct pacer *pacer, uint64_t bandwidth) {
  if (pacer->phase == PACER_STARTUP) enter(pacer, PACER_SETTLE, bandwidth);
}

uint64_t pacer_probe_share(const struct pacer *pacer, uint64_t amount) {
  return amount >> pacer->probe_shift;
}

bool pacer_probe_has_paid(const struct pacer *pacer, uint64_t bandwidth) {
  return pacer->phase == PACER_DRAIN &&
         bandwidth > pacer->base_bandwidth + pacer_probe_share(pacer, pacer->base_bandwidth) / 2;
}

/* The round that drains a probe's queue is also the one in which its packets are acknowledged. If
 * they have found more bandwidth, the next probe follows at once. */
static void judge_probe(struct pacer *pacer, struct pacer_round round) {
  bool grew = round.has_paid;
  if (round.shallow && pacer->probe_shift < MOST_PROBE_SHIFT) pacer->probe_shift++;
  if (!round.congested && grew && pacer->probe_shift > LEAST_PROBE_SHIFT) pacer->probe_shift--;
  pacer->free_probes = grew && !round.congested && !round.queued ? pacer->free_probes + 1 : 0;
  if (pacer->free_probes >= PROBES_BEFORE_STARTUP) {
    pacer->free_probes = 0;
    enter(pacer, PACER_STARTUP, round.throughput);
    return;
  }
  if (grew && !round.congested) {
    enter(pacer, PACER_PROBE, round.bandwidth);
    return;
  }
  unsigned cycles = ++pacer->cycles;
  bool is_due = cycles == 1 || cycles == 4 || cycles == 16 || cycles % MOST_CYCLES == 0;
  enter(pacer, is_due && round.is_near ? PACER_PROBE_ROUND_TRIP : PACER_CRUISE, round.bandwidth);
}

static unsigned cruise_rounds(struct pacer_round round) {
  return round.queued && round.share == SHARE_MAJOR ? MAJOR_CRUISE_ROUNDS : CRUISE_ROUNDS;
}

void pacer_on_round(struct pacer *pacer, struct pacer_round round) {
  pacer->queued = round.queued;
  /* Where feedback is this quick, a slight queue costs little, and covers for late wake-ups. A
   * minor flow leaves the rate to its window. */
  pacer->eager = (round.is_near && !round.lost && !round.queued) || round.share == SHARE_MINOR;
  if (!round.has_rate_sample && pacer->phase != PACER_PROBE_ROUND_TRIP) return;
  pacer->rounds++;
  switch (pacer->phase) {
  case PACER_STARTUP:
    if (round.throughput > pacer->base_bandwidth + pacer->base_bandwidth / 4)
      enter(pacer, PACER_STARTUP, round.throughput);
    else if (pacer->rounds >= PLATEAU_ROUNDS)
      enter(pacer, PACER_SETTLE, round.bandwidth);
    break;
  case PACER_SETTLE:
    /* Beside a base of zero this drain counts as a probe that has paid, so a real one follows. */
    if (round.queued)
      enter(pacer, PACER_DRAIN, 0);
    else
      enter(pacer, PACER_PROBE, round.bandwidth);
    break;
  case PACER_DRAIN: judge_probe(pacer, round); break;
  case PACER_CRUISE:
    if (pacer->rounds >= cruise_rounds(round)) enter(pacer, PACER_PROBE, round.bandwidth);
    break;
  case PACER_PROBE: enter(pacer, PACER_DRAIN, pacer->base_bandwidth); break;
  case PACER_PROBE_ROUND_TRIP:
    if (pacer->rounds >= QUIET_ROUNDS) enter(pacer, PACER_CRUISE, round.bandwidth);
    break;
  }
}
