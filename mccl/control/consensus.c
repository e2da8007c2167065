#include "mccl/control/consensus.h"

#include <stdlib.h>

#include "crypto/keys.h"
#include "transport/os/clock.h"

/* However little is left of the timeout, a coordinator waits this long in each of its two steps. */
static const uint64_t grace_ns = 500 * NS_PER_MS;
/* Keeps sums of times from wrapping. It is about 146 years. */
static const uint64_t far_ns = UINT64_C(1) << 62;

/* What the coordinator has heard from a rank under its ballot. */
struct voter {
  bool called, accepted;
  struct vote motion;
};

struct consensus {
  int rank, ranks;
  struct consensus_message own;
  struct debts debts;
  bool uncollected;
  uint64_t deadline_ns; /* the earliest of the callers that this rank knows of */
  uint64_t step_ns;     /* when the ballot, or the coordinator's step in it, began */
  uint64_t due_ns;      /* as last returned */

  enum { WAITING, HEARING, PROPOSING } step; /* the last two only as coordinator */
  int best_ballot;                           /* the highest under which anyone has accepted */
  struct decision best;
  struct voter voters[];
};

struct consensus *consensus_new(const struct consensus_group *group, int rank, int ranks) {
  struct consensus *made = calloc(1, sizeof *made + (size_t)ranks * sizeof *made->voters);
  if (!made) return NULL;
  made->rank = rank;
  made->ranks = ranks;
  made->own.group = *group;
  made->own.accepted_ballot = made->best_ballot = -1;
  made->deadline_ns = far_ns;
  made->due_ns = NEVER_NS;
  return made;
}

void consensus_free(struct consensus *consensus) {
  if (!consensus) return;
  keys_wipe(consensus, sizeof *consensus + (size_t)consensus->ranks * sizeof *consensus->voters);
  free(consensus);
}

bool consensus_is_for(const struct consensus *consensus, const struct consensus_group *group) {
  return consensus->own.group.purpose == group->purpose &&
         rank_set_equal(&consensus->own.group.members, &group->members);
}

static bool takes_part(const struct consensus *consensus, int rank) {
  return rank_set_has(&consensus->own.group.members, rank) &&
         !decision_lists(&consensus->own.decided, rank);
}

static int coordinator(const struct consensus *consensus) {
  return consensus->own.ballot % consensus->ranks;
}

static void owe(struct consensus *consensus, int rank) {
  if (rank != consensus->rank) rank_set_put(&consensus->debts.owed, rank, true);
}

static void owe_all(struct consensus *consensus) {
  for (int rank = 0; rank < consensus->ranks; rank++)
    if (takes_part(consensus, rank)) owe(consensus, rank);
}

static void bring_deadline_forward(struct consensus *consensus, uint64_t deadline_ns) {
  if (deadline_ns < consensus->deadline_ns) consensus->deadline_ns = deadline_ns;
}

static void enter_ballot(struct consensus *consensus, int ballot, uint64_t now_ns) {
  consensus->own.ballot = ballot;
  consensus->step = WAITING;
  consensus->step_ns = now_ns;
  consensus->best_ballot = -1;
  memset(consensus->voters, 0, (size_t)consensus->ranks * sizeof *consensus->voters);
}

static void enter_round(struct consensus *consensus, int round, const struct decision *decided,
                        uint64_t now_ns) {
  struct consensus_message *own = &consensus->own;
  own->round = round;
  own->decided = *decided;
  own->accepted_ballot = -1;
  consensus->uncollected |= own->called;
  own->called = false;
  consensus->deadline_ns = far_ns;
  enter_ballot(consensus, own->ballot, now_ns);
  /* A rank that was stopped should wake to this, and not conclude that all the others have left. */
  for (int rank = 0; rank < consensus->ranks; rank++) {
    if (!rank_set_has(&decided->late, rank) || rank == consensus->rank) continue;
    rank_set_put(&consensus->debts.owed, rank, false);
    rank_set_put(&consensus->debts.courtesy, rank, true);
  }
}

void consensus_call(struct consensus *consensus, const struct vote *motion, uint64_t deadline_ns) {
  if (!takes_part(consensus, consensus->rank)) consensus->uncollected = true;
  if (consensus->own.called || consensus->uncollected) return;
  consensus->own.called = true;
  consensus->own.motion = *motion;
  bring_deadline_forward(consensus, deadline_ns);
  owe(consensus, coordinator(consensus));
}

bool consensus_collect(struct consensus *consensus, struct decision *decision) {
  if (!consensus->uncollected) return false;
  consensus->uncollected = false;
  *decision = consensus->own.decided;
  return true;
}

static void hear(struct consensus *consensus, int from, const struct consensus_message *position) {
  consensus->voters[from] = (struct voter){
      position->called, position->accepted_ballot == consensus->own.ballot, position->motion};
  if (position->accepted_ballot <= consensus->best_ballot) return;
  consensus->best_ballot = position->accepted_ballot;
  consensus->best = position->accepted;
}

static void follow(struct consensus *consensus, const struct consensus_message *leader,
                   uint64_t now_ns) {
  struct consensus_message *own = &consensus->own;
  if (leader->accepted_ballot == own->ballot && own->accepted_ballot != own->ballot) {
    own->accepted_ballot = own->ballot;
    own->accepted = leader->accepted;
    consensus->step_ns = now_ns;
  }
  if (own->called || own->accepted_ballot >= 0) owe(consensus, coordinator(consensus));
}

void consensus_receive(struct consensus *consensus, int from,
                       const struct consensus_message *position, uint64_t now_ns) {
  struct consensus_message *own = &consensus->own;
  if (position->round > own->round)
    enter_round(consensus, position->round, &position->decided, now_ns);
  if (position->ballot > own->ballot && position->round == own->round) {
    enter_ballot(consensus, position->ballot, now_ns);
    if (own->called) owe(consensus, coordinator(consensus));
  }
  if (position->round < own->round || position->ballot < own->ballot) {
    owe(consensus, from);
    return;
  }
  if (!takes_part(consensus, from) || !takes_part(consensus, consensus->rank)) return;
  if (position->called && position->patience_ns < far_ns)
    bring_deadline_forward(consensus, now_ns + position->patience_ns);
  if (coordinator(consensus) == consensus->rank) hear(consensus, from, position);
  if (coordinator(consensus) == from) follow(consensus, position, now_ns);
}

/* The end of the step that began at step_ns. A follower outwaits both of the coordinator's. */
static uint64_t step_deadline(const struct consensus *consensus) {
  uint64_t deadline_ns = consensus->deadline_ns, step_ns = consensus->step_ns;
  if (coordinator(consensus) != consensus->rank)
    return (deadline_ns > step_ns ? deadline_ns : step_ns) + 3 * grace_ns;
  return deadline_ns > step_ns + grace_ns ? deadline_ns : step_ns + grace_ns;
}

static struct decision draft_verdict(const struct consensus *consensus,
                                     const struct rank_set *gone) {
  struct decision decision = {
      .gone = consensus->own.decided.gone, .late = consensus->own.decided.late, .unanimous = true};
  const struct vote *lowest = NULL;
  for (int rank = 0; rank < consensus->ranks; rank++) {
    const struct voter *voter = &consensus->voters[rank];
    if (!takes_part(consensus, rank)) continue;
    if (rank_set_has(gone, rank) || !voter->called) {
      rank_set_put(rank_set_has(gone, rank) ? &decision.gone : &decision.late, rank, true);
      continue;
    }
    if (!lowest) lowest = &voter->motion;
    decision.unanimous &= voter->motion.vote == lowest->vote;
    decision.note = lowest->note;
  }
  return decision;
}

struct tally {
  int callers, uncalled, unaccepted;
};

static struct tally count_voters(const struct consensus *consensus, const struct rank_set *gone) {
  struct tally tally = {0};
  for (int rank = 0; rank < consensus->ranks; rank++) {
    const struct voter *voter = &consensus->voters[rank];
    if (!takes_part(consensus, rank) || rank_set_has(gone, rank)) continue;
    tally.callers += voter->called;
    tally.uncalled += !voter->called;
    tally.unaccepted += !voter->accepted && !decision_lists(&consensus->own.accepted, rank);
  }
  return tally;
}

static void begin_step(struct consensus *consensus, int step, uint64_t now_ns) {
  consensus->step = step;
  consensus->step_ns = now_ns;
  owe_all(consensus);
}

/* A coordinator serves the callers whether or not it has been called itself. */
static uint64_t coordinate(struct consensus *consensus, const struct rank_set *gone,
                           uint64_t now_ns) {
  struct consensus_message *own = &consensus->own;
  hear(consensus, consensus->rank, own);
  struct tally tally = count_voters(consensus, gone);
  if (tally.callers == 0) return NEVER_NS;
  if (consensus->step == WAITING) begin_step(consensus, HEARING, now_ns);
  if (consensus->step == HEARING) {
    if (tally.uncalled > 0 && now_ns < step_deadline(consensus)) return step_deadline(consensus);
    own->accepted = consensus->best_ballot >= 0 ? consensus->best : draft_verdict(consensus, gone);
    own->accepted_ballot = own->ballot;
    hear(consensus, consensus->rank, own);
    begin_step(consensus, PROPOSING, now_ns);
    tally = count_voters(consensus, gone);
  }
  if (tally.unaccepted > 0 && now_ns < step_deadline(consensus)) return step_deadline(consensus);
  owe_all(consensus);
  enter_round(consensus, own->round + 1, &own->accepted, now_ns);
  return NEVER_NS;
}

static uint64_t advance(struct consensus *consensus, const struct rank_set *gone, uint64_t now_ns) {
  struct consensus_message *own = &consensus->own;
  if (!takes_part(consensus, consensus->rank)) return NEVER_NS;
  bool silent = own->called && coordinator(consensus) != consensus->rank &&
                now_ns >= step_deadline(consensus);
  int ballot = own->ballot + silent;
  for (int rank; (rank = ballot % consensus->ranks) != consensus->rank; ballot++)
    if (takes_part(consensus, rank) && !rank_set_has(gone, rank)) break;
  if (ballot != own->ballot) {
    enter_ballot(consensus, ballot, now_ns);
    if (own->called) owe(consensus, coordinator(consensus));
  }
  if (coordinator(consensus) == consensus->rank) return coordinate(consensus, gone, now_ns);
  return own->called ? step_deadline(consensus) : NEVER_NS;
}

uint64_t consensus_advance(struct consensus *consensus, const struct rank_set *gone,
                           uint64_t now_ns) {
  /* This process was stopped: the silence was its own, so it listens before it judges anyone. */
  if (now_ns > consensus->due_ns && now_ns - consensus->due_ns > grace_ns / 2)
    consensus->step_ns = now_ns;
  consensus->due_ns = advance(consensus, gone, now_ns);
  return consensus->due_ns;
}

struct debts *consensus_debts(struct consensus *consensus) {
  return &consensus->debts;
}

const struct consensus_message *consensus_position(struct consensus *consensus, uint64_t now_ns) {
  uint64_t deadline_ns = consensus->deadline_ns;
  consensus->own.patience_ns = deadline_ns > now_ns ? deadline_ns - now_ns : 0;
  return &consensus->own;
}
