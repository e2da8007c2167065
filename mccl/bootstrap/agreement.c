#include "mccl/bootstrap/agreement.h"

#include <stdlib.h>

#include "crypto/keys.h"
#include "transport/clock.h"

/* However little is left of the timeout, a coordinator waits this long in each of its two steps. */
static const uint64_t grace_ns = 500 * NS_PER_MS;
/* Keeps sums of times from wrapping. It is about 146 years. */
static const uint64_t far_ns = UINT64_C(1) << 62;

/* What the coordinator has heard from a rank under its ballot. */
struct voter {
  bool called, accepted;
  struct motion motion;
};

struct agreement {
  int rank, ranks;
  struct position own;
  struct debts debts;
  bool uncollected;
  uint64_t deadline_ns; /* the earliest of the callers that this rank knows of */
  uint64_t step_ns;     /* when the ballot, or the coordinator's step in it, began */
  uint64_t due_ns;      /* as last returned */

  enum { WAITING, HEARING, PROPOSING } step; /* the last two only as coordinator */
  int best_ballot;                           /* the highest under which anyone has accepted */
  struct verdict best;
  struct voter voters[];
};

struct agreement *agreement_new(const struct agreement_group *group, int rank, int ranks) {
  struct agreement *made = calloc(1, sizeof *made + (size_t)ranks * sizeof *made->voters);
  if (!made) return NULL;
  made->rank = rank;
  made->ranks = ranks;
  made->own.group = *group;
  made->own.accepted_ballot = made->best_ballot = -1;
  made->deadline_ns = far_ns;
  made->due_ns = NEVER_NS;
  return made;
}

void agreement_free(struct agreement *agreement) {
  if (!agreement) return;
  keys_wipe(agreement, sizeof *agreement + (size_t)agreement->ranks * sizeof *agreement->voters);
  free(agreement);
}

bool agreement_is_for(const struct agreement *agreement, const struct agreement_group *group) {
  return agreement->own.group.purpose == group->purpose &&
         rank_set_equal(&agreement->own.group.members, &group->members);
}

static bool takes_part(const struct agreement *agreement, int rank) {
  return rank_set_has(&agreement->own.group.members, rank) &&
         !verdict_lists(&agreement->own.decided, rank);
}

static int coordinator(const struct agreement *agreement) {
  return agreement->own.ballot % agreement->ranks;
}

static void owe(struct agreement *agreement, int rank) {
  if (rank != agreement->rank) rank_set_put(&agreement->debts.owed, rank, true);
}

static void owe_all(struct agreement *agreement) {
  for (int rank = 0; rank < agreement->ranks; rank++)
    if (takes_part(agreement, rank)) owe(agreement, rank);
}

static void bring_deadline_forward(struct agreement *agreement, uint64_t deadline_ns) {
  if (deadline_ns < agreement->deadline_ns) agreement->deadline_ns = deadline_ns;
}

static void enter_ballot(struct agreement *agreement, int ballot, uint64_t now_ns) {
  agreement->own.ballot = ballot;
  agreement->step = WAITING;
  agreement->step_ns = now_ns;
  agreement->best_ballot = -1;
  memset(agreement->voters, 0, (size_t)agreement->ranks * sizeof *agreement->voters);
}

static void enter_round(struct agreement *agreement, int round, const struct verdict *decided,
                        uint64_t now_ns) {
  struct position *own = &agreement->own;
  own->round = round;
  own->decided = *decided;
  own->accepted_ballot = -1;
  agreement->uncollected |= own->called;
  own->called = false;
  agreement->deadline_ns = far_ns;
  enter_ballot(agreement, own->ballot, now_ns);
  /* A rank that was stopped should wake to this, and not conclude that all the others have left. */
  for (int rank = 0; rank < agreement->ranks; rank++) {
    if (!rank_set_has(&decided->late, rank) || rank == agreement->rank) continue;
    rank_set_put(&agreement->debts.owed, rank, false);
    rank_set_put(&agreement->debts.courtesy, rank, true);
  }
}

void agreement_call(struct agreement *agreement, const struct motion *motion,
                    uint64_t deadline_ns) {
  if (!takes_part(agreement, agreement->rank)) agreement->uncollected = true;
  if (agreement->own.called || agreement->uncollected) return;
  agreement->own.called = true;
  agreement->own.motion = *motion;
  bring_deadline_forward(agreement, deadline_ns);
  owe(agreement, coordinator(agreement));
}

bool agreement_collect(struct agreement *agreement, struct verdict *verdict) {
  if (!agreement->uncollected) return false;
  agreement->uncollected = false;
  *verdict = agreement->own.decided;
  return true;
}

static void hear(struct agreement *agreement, int from, const struct position *position) {
  agreement->voters[from] = (struct voter){
      position->called, position->accepted_ballot == agreement->own.ballot, position->motion};
  if (position->accepted_ballot <= agreement->best_ballot) return;
  agreement->best_ballot = position->accepted_ballot;
  agreement->best = position->accepted;
}

static void follow(struct agreement *agreement, const struct position *leader, uint64_t now_ns) {
  struct position *own = &agreement->own;
  if (leader->accepted_ballot == own->ballot && own->accepted_ballot != own->ballot) {
    own->accepted_ballot = own->ballot;
    own->accepted = leader->accepted;
    agreement->step_ns = now_ns;
  }
  if (own->called || own->accepted_ballot >= 0) owe(agreement, coordinator(agreement));
}

void agreement_receive(struct agreement *agreement, int from, const struct position *position,
                       uint64_t now_ns) {
  struct position *own = &agreement->own;
  if (position->round > own->round)
    enter_round(agreement, position->round, &position->decided, now_ns);
  if (position->ballot > own->ballot && position->round == own->round) {
    enter_ballot(agreement, position->ballot, now_ns);
    if (own->called) owe(agreement, coordinator(agreement));
  }
  if (position->round < own->round || position->ballot < own->ballot) {
    owe(agreement, from);
    return;
  }
  if (!takes_part(agreement, from) || !takes_part(agreement, agreement->rank)) return;
  if (position->called && position->patience_ns < far_ns)
    bring_deadline_forward(agreement, now_ns + position->patience_ns);
  if (coordinator(agreement) == agreement->rank) hear(agreement, from, position);
  if (coordinator(agreement) == from) follow(agreement, position, now_ns);
}

/* The end of the step that began at step_ns. A follower outwaits both of the coordinator's. */
static uint64_t step_deadline(const struct agreement *agreement) {
  uint64_t deadline_ns = agreement->deadline_ns, step_ns = agreement->step_ns;
  if (coordinator(agreement) != agreement->rank)
    return (deadline_ns > step_ns ? deadline_ns : step_ns) + 3 * grace_ns;
  return deadline_ns > step_ns + grace_ns ? deadline_ns : step_ns + grace_ns;
}

static struct verdict draft_verdict(const struct agreement *agreement,
                                    const struct rank_set *gone) {
  struct verdict verdict = {
      .gone = agreement->own.decided.gone, .late = agreement->own.decided.late, .unanimous = true};
  const struct motion *lowest = NULL;
  for (int rank = 0; rank < agreement->ranks; rank++) {
    const struct voter *voter = &agreement->voters[rank];
    if (!takes_part(agreement, rank)) continue;
    if (rank_set_has(gone, rank) || !voter->called) {
      rank_set_put(rank_set_has(gone, rank) ? &verdict.gone : &verdict.late, rank, true);
      continue;
    }
    if (!lowest) lowest = &voter->motion;
    verdict.unanimous &= voter->motion.vote == lowest->vote;
    verdict.note = lowest->note;
  }
  return verdict;
}

struct tally {
  int callers, uncalled, unaccepted;
};

static struct tally count_voters(const struct agreement *agreement, const struct rank_set *gone) {
  struct tally tally = {0};
  for (int rank = 0; rank < agreement->ranks; rank++) {
    const struct voter *voter = &agreement->voters[rank];
    if (!takes_part(agreement, rank) || rank_set_has(gone, rank)) continue;
    tally.callers += voter->called;
    tally.uncalled += !voter->called;
    tally.unaccepted += !voter->accepted && !verdict_lists(&agreement->own.accepted, rank);
  }
  return tally;
}

static void begin_step(struct agreement *agreement, int step, uint64_t now_ns) {
  agreement->step = step;
  agreement->step_ns = now_ns;
  owe_all(agreement);
}

/* A coordinator serves the callers whether or not it has been called itself. */
static uint64_t coordinate(struct agreement *agreement, const struct rank_set *gone,
                           uint64_t now_ns) {
  struct position *own = &agreement->own;
  hear(agreement, agreement->rank, own);
  struct tally tally = count_voters(agreement, gone);
  if (tally.callers == 0) return NEVER_NS;
  if (agreement->step == WAITING) begin_step(agreement, HEARING, now_ns);
  if (agreement->step == HEARING) {
    if (tally.uncalled > 0 && now_ns < step_deadline(agreement)) return step_deadline(agreement);
    own->accepted = agreement->best_ballot >= 0 ? agreement->best : draft_verdict(agreement, gone);
    own->accepted_ballot = own->ballot;
    hear(agreement, agreement->rank, own);
    begin_step(agreement, PROPOSING, now_ns);
    tally = count_voters(agreement, gone);
  }
  if (tally.unaccepted > 0 && now_ns < step_deadline(agreement)) return step_deadline(agreement);
  owe_all(agreement);
  enter_round(agreement, own->round + 1, &own->accepted, now_ns);
  return NEVER_NS;
}

static uint64_t advance(struct agreement *agreement, const struct rank_set *gone, uint64_t now_ns) {
  struct position *own = &agreement->own;
  if (!takes_part(agreement, agreement->rank)) return NEVER_NS;
  bool silent = own->called && coordinator(agreement) != agreement->rank &&
                now_ns >= step_deadline(agreement);
  int ballot = own->ballot + silent;
  for (int rank; (rank = ballot % agreement->ranks) != agreement->rank; ballot++)
    if (takes_part(agreement, rank) && !rank_set_has(gone, rank)) break;
  if (ballot != own->ballot) {
    enter_ballot(agreement, ballot, now_ns);
    if (own->called) owe(agreement, coordinator(agreement));
  }
  if (coordinator(agreement) == agreement->rank) return coordinate(agreement, gone, now_ns);
  return own->called ? step_deadline(agreement) : NEVER_NS;
}

uint64_t agreement_advance(struct agreement *agreement, const struct rank_set *gone,
                           uint64_t now_ns) {
  /* This process was stopped: the silence was its own, so it listens before it judges anyone. */
  if (now_ns > agreement->due_ns && now_ns - agreement->due_ns > grace_ns / 2)
    agreement->step_ns = now_ns;
  agreement->due_ns = advance(agreement, gone, now_ns);
  return agreement->due_ns;
}

struct debts *agreement_debts(struct agreement *agreement) {
  return &agreement->debts;
}

const struct position *agreement_position(struct agreement *agreement, uint64_t now_ns) {
  uint64_t deadline_ns = agreement->deadline_ns;
  agreement->own.patience_ns = deadline_ns > now_ns ? deadline_ns - now_ns : 0;
  return &agreement->own;
}
