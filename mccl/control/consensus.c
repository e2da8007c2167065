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
  struct vote vote;
};

struct consensus {
  int rank, ranks;
  struct consensus_message own;
  struct pending_sends pending;
  struct rank_set parted; /* They have decided otherwise, on the other side of a partition. */
  bool uncollected;
  uint64_t deadline_ns; /* the earliest deadline among the callers known to this rank */
  uint64_t step_ns;     /* when the ballot, or the coordinator's step in it, began */
  /* When this instance next needs to run, as it last told its caller. */
  uint64_t due_ns;

  enum { WAITING, COLLECTING, PROPOSING } step; /* the last two only as coordinator */
  int best_ballot;                              /* the highest under which anyone has accepted */
  struct decision best;
  struct rank_set excluded; /* at the request of voters */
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

static void mark_pending(struct consensus *consensus, int rank) {
  if (rank != consensus->rank) rank_set_put(&consensus->pending.required, rank, true);
}

static void mark_all_pending(struct consensus *consensus) {
  for (int rank = 0; rank < consensus->ranks; rank++)
    if (takes_part(consensus, rank)) mark_pending(consensus, rank);
}

static void bring_deadline_forward(struct consensus *consensus, uint64_t deadline_ns) {
  if (deadline_ns < consensus->deadline_ns) consensus->deadline_ns = deadline_ns;
}

static void enter_ballot(struct consensus *consensus, int ballot, uint64_t now_ns) {
  consensus->own.ballot = ballot;
  consensus->step = WAITING;
  consensus->step_ns = now_ns;
  consensus->best_ballot = -1;
  consensus->excluded = (struct rank_set){0};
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
  /* Tell the late ranks too. One that was suspended then finds the decision when it resumes, rather
   * than concluding that all the others have left. */
  for (int rank = 0; rank < consensus->ranks; rank++) {
    if (!rank_set_has(&decided->late, rank) || rank == consensus->rank) continue;
    rank_set_put(&consensus->pending.required, rank, false);
    rank_set_put(&consensus->pending.if_connected, rank, true);
  }
}

void consensus_call(struct consensus *consensus, const struct vote *vote, uint64_t deadline_ns) {
  if (!takes_part(consensus, consensus->rank)) consensus->uncollected = true;
  if (consensus->own.called || consensus->uncollected) return;
  consensus->own.called = true;
  consensus->own.vote = *vote;
  bring_deadline_forward(consensus, deadline_ns);
  mark_pending(consensus, coordinator(consensus));
}

bool consensus_collect(struct consensus *consensus, struct decision *decision) {
  if (!consensus->uncollected) return false;
  consensus->uncollected = false;
  *decision = consensus->own.decided;
  return true;
}

void consensus_exclude(struct consensus *consensus, const struct rank_set *unreachable) {
  struct rank_set before = consensus->own.unreachable;
  rank_set_unite(&consensus->own.unreachable, unreachable);
  if (consensus->own.called && !rank_set_equal(&before, &consensus->own.unreachable))
    mark_pending(consensus, coordinator(consensus));
}

void consensus_resend(struct consensus *consensus, int rank) {
  if (rank_set_has(&consensus->own.group.members, rank)) mark_pending(consensus, rank);
}

static void record_vote(struct consensus *consensus, int from,
                        const struct consensus_message *message) {
  struct voter *voter = &consensus->voters[from];
  if (message->called) voter->vote = message->vote;
  voter->called |= message->called;
  voter->accepted |= message->accepted_ballot == consensus->own.ballot;
  /* Of two ranks that exclude each other, one stays. */
  if (!rank_set_has(&consensus->excluded, from))
    rank_set_unite(&consensus->excluded, &message->unreachable);
  if (message->accepted_ballot <= consensus->best_ballot) return;
  consensus->best_ballot = message->accepted_ballot;
  consensus->best = message->accepted;
}

static void follow(struct consensus *consensus, const struct consensus_message *leader,
                   uint64_t now_ns) {
  struct consensus_message *own = &consensus->own;
  if (leader->accepted_ballot == own->ballot && own->accepted_ballot != own->ballot) {
    own->accepted_ballot = own->ballot;
    own->accepted = leader->accepted;
    consensus->step_ns = now_ns;
  }
  if (own->called || own->accepted_ballot >= 0) mark_pending(consensus, coordinator(consensus));
}

/* Whether the sender's decisions can be this rank's, or follow from them. */
static bool shares_history(const struct consensus *consensus,
                           const struct consensus_message *message) {
  const struct consensus_message *own = &consensus->own;
  for (int rank = 0; rank < consensus->ranks; rank++) {
    bool here = decision_lists(&own->decided, rank),
         there = decision_lists(&message->decided, rank);
    if (here && !there && message->round >= own->round) return false;
    if (there && !here && message->round <= own->round) return false;
  }
  return true;
}

void consensus_receive(struct consensus *consensus, int from,
                       const struct consensus_message *message, uint64_t now_ns) {
  struct consensus_message *own = &consensus->own;
  if (rank_set_has(&consensus->parted, from)) return;
  if (!shares_history(consensus, message)) {
    rank_set_put(&consensus->parted, from, true);
    mark_pending(consensus, from);
    return;
  }
  if (message->round > own->round)
    enter_round(consensus, message->round, &message->decided, now_ns);
  if (message->ballot > own->ballot && message->round == own->round) {
    enter_ballot(consensus, message->ballot, now_ns);
    if (own->called) mark_pending(consensus, coordinator(consensus));
  }
  if (message->round < own->round || message->ballot < own->ballot) {
    mark_pending(consensus, from);
    return;
  }
  if (!takes_part(consensus, from) || !takes_part(consensus, consensus->rank)) return;
  if (message->called && message->remaining_ns < far_ns)
    bring_deadline_forward(consensus, now_ns + message->remaining_ns);
  if (coordinator(consensus) == consensus->rank) record_vote(consensus, from, message);
  if (coordinator(consensus) == from) follow(consensus, message, now_ns);
}

/* The end of the step that began at step_ns. A follower waits longer than both of the coordinator's
 * steps together. */
static uint64_t step_deadline(const struct consensus *consensus) {
  uint64_t deadline_ns = consensus->deadline_ns, step_ns = consensus->step_ns;
  if (coordinator(consensus) != consensus->rank)
    return (deadline_ns > step_ns ? deadline_ns : step_ns) + 3 * grace_ns;
  return deadline_ns > step_ns + grace_ns ? deadline_ns : step_ns + grace_ns;
}

static struct decision draft_decision(const struct consensus *consensus,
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
    if (!lowest) lowest = &voter->vote;
    decision.unanimous &= voter->vote.vote == lowest->vote;
    if (voter->vote.vote > decision.highest_vote) decision.highest_vote = voter->vote.vote;
    const mcclUniqueId *note = &voter->vote.note;
    if (note_is_empty(&decision.note)) decision.note = *note;
    decision.unanimous &= note_is_empty(note) || memcmp(note, &decision.note, sizeof *note) == 0;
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
  mark_all_pending(consensus);
}

/* A coordinator serves the callers whether or not it has been called itself. */
static uint64_t coordinate(struct consensus *consensus, const struct rank_set *gone,
                           uint64_t now_ns) {
  struct consensus_message *own = &consensus->own;
  record_vote(consensus, consensus->rank, own);
  struct tally tally = count_voters(consensus, gone);
  if (tally.callers == 0) return NEVER_NS;
  if (consensus->step == WAITING) begin_step(consensus, COLLECTING, now_ns);
  if (consensus->step == COLLECTING) {
    struct rank_set out = consensus->excluded;
    rank_set_unite(&out, gone);
    if (count_voters(consensus, &out).uncalled > 0 && now_ns < step_deadline(consensus))
      return step_deadline(consensus);
    own->accepted = consensus->best_ballot >= 0 ? consensus->best : draft_decision(consensus, &out);
    own->accepted_ballot = own->ballot;
    record_vote(consensus, consensus->rank, own);
    begin_step(consensus, PROPOSING, now_ns);
    tally = count_voters(consensus, gone);
  }
  if (tally.unaccepted > 0 && now_ns < step_deadline(consensus)) return step_deadline(consensus);
  mark_all_pending(consensus);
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
    if (own->called) mark_pending(consensus, coordinator(consensus));
  }
  if (coordinator(consensus) == consensus->rank) return coordinate(consensus, gone, now_ns);
  return own->called ? step_deadline(consensus) : NEVER_NS;
}

uint64_t consensus_advance(struct consensus *consensus, const struct rank_set *gone,
                           uint64_t now_ns) {
  /* This call is well overdue, so this process was suspended. Restart the step, so that it reads
   * the others' messages before it counts them as late. */
  if (now_ns > consensus->due_ns && now_ns - consensus->due_ns > grace_ns / 2)
    consensus->step_ns = now_ns;
  struct rank_set absent = consensus->parted;
  rank_set_unite(&absent, gone);
  consensus->due_ns = advance(consensus, &absent, now_ns);
  return consensus->due_ns;
}

struct pending_sends *consensus_pending_sends(struct consensus *consensus) {
  return &consensus->pending;
}

const struct consensus_message *consensus_current_message(struct consensus *consensus,
                                                          uint64_t now_ns) {
  uint64_t deadline_ns = consensus->deadline_ns;
  consensus->own.remaining_ns = deadline_ns > now_ns ? deadline_ns - now_ns : 0;
  return &consensus->own;
}
