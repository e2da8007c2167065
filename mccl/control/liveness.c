#include "mccl/control/liveness.h"

#include <stdlib.h>
#include <sys/param.h>

/* Rounds go on as one outage over a gap of this length. Two ranks notice the same host's silence up
 * to a second apart, and until then the later one vouches for it. */
static const uint64_t linger_ns = 2 * NS_PER_S;
/* No gap between rounds counts for more, because this process may have been suspended. */
static const uint64_t longest_round_ns = NS_PER_S;

struct rank_news {
  uint32_t heard_round;
  uint32_t suspect_round; /* it is suspected until it has been heard in this round */
  uint64_t heard_at_ns;   /* on the clock of rounds */
  bool is_gone;
};

struct liveness {
  int rank, ranks;
  bool is_active, has_news, has_warned;
  uint32_t round;
  uint64_t round_began_ns;
  uint64_t clock_ns; /* the length of all rounds so far */
  uint8_t *entries;  /* for the message; they lie behind `news` */
  struct rank_news news[];
};

struct liveness *liveness_new(int rank, int ranks) {
  struct liveness *made = calloc(1, sizeof *made + (size_t)ranks * (sizeof *made->news + 1));
  if (!made) return NULL;
  made->rank = rank;
  made->ranks = ranks;
  made->entries = (uint8_t *)(made->news + ranks);
  return made;
}

static void hear(struct liveness *liveness, int rank, uint32_t round) {
  struct rank_news *news = &liveness->news[rank];
  if (round <= news->heard_round || news->is_gone) return;
  news->heard_round = round;
  news->heard_at_ns = liveness->clock_ns;
  liveness->has_news = true;
}

static void enter_round(struct liveness *liveness, uint32_t round, uint64_t now_ns) {
  if (liveness->is_active) {
    liveness->clock_ns += MIN(now_ns - liveness->round_began_ns, longest_round_ns);
  } else {
    for (int rank = 0; rank < liveness->ranks; rank++)
      liveness->news[rank].heard_at_ns = liveness->clock_ns;
    liveness->has_warned = false;
  }
  liveness->is_active = true;
  liveness->round = round;
  liveness->round_began_ns = now_ns;
  hear(liveness, liveness->rank, round);
}

void liveness_suspect(struct liveness *liveness, int rank) {
  liveness->news[rank].suspect_round = liveness->round + 1;
}

bool liveness_is_suspect(const struct liveness *liveness, int rank) {
  const struct rank_news *news = &liveness->news[rank];
  return !news->is_gone && news->heard_round < news->suspect_round;
}

void liveness_vouch(struct liveness *liveness, int rank) {
  if (liveness->is_active) hear(liveness, rank, liveness->round);
}

void liveness_tick(struct liveness *liveness, uint64_t now_ns) {
  bool suspects = false;
  for (int rank = 0; rank < liveness->ranks && !suspects; rank++)
    suspects = liveness_is_suspect(liveness, rank);
  uint64_t age_ns = now_ns - liveness->round_began_ns;
  /* Several ranks may start rounds, so one that has only just started is not replaced. */
  if (suspects && (!liveness->is_active || age_ns >= LIVENESS_TICK_NS * 3 / 4))
    enter_round(liveness, liveness->round + 1, now_ns);
  else if (!suspects && age_ns > linger_ns)
    liveness->is_active = false;
}

void liveness_receive(struct liveness *liveness, const struct liveness_message *message,
                      uint64_t now_ns) {
  if (message->round > liveness->round) enter_round(liveness, message->round, now_ns);
  /* The sides of a partition count apart, so a sender that is behind must be told the round. */
  if (message->round < liveness->round) liveness->has_news = true;
  for (int rank = 0; rank < liveness->ranks; rank++) {
    uint8_t rounds_ago = message->entries.bytes[rank];
    if (rounds_ago < LIVENESS_LONG_AGO && rounds_ago < message->round)
      hear(liveness, rank, message->round - rounds_ago);
  }
}

void liveness_note_gone(struct liveness *liveness, int rank) {
  liveness->news[rank].is_gone = true;
}

bool liveness_is_active(const struct liveness *liveness) { return liveness->is_active; }

uint64_t liveness_silence_ns(const struct liveness *liveness, int rank) {
  const struct rank_news *news = &liveness->news[rank];
  return liveness->is_active && !news->is_gone ? liveness->clock_ns - news->heard_at_ns : 0;
}

uint64_t liveness_longest_silence_ns(const struct liveness *liveness) {
  uint64_t longest_ns = 0;
  for (int rank = 0; liveness->is_active && rank < liveness->ranks; rank++)
    longest_ns = MAX(longest_ns, liveness_silence_ns(liveness, rank));
  return longest_ns;
}

bool liveness_claim_warning(struct liveness *liveness) {
  bool is_first = !liveness->has_warned;
  liveness->has_warned = true;
  return is_first;
}

bool liveness_has_news(const struct liveness *liveness) { return liveness->has_news; }

void liveness_set_news(struct liveness *liveness, bool has_news) { liveness->has_news = has_news; }

struct liveness_message liveness_current_message(struct liveness *liveness) {
  for (int rank = 0; rank < liveness->ranks; rank++) {
    const struct rank_news *news = &liveness->news[rank];
    uint32_t rounds_ago = MIN(liveness->round - news->heard_round, (uint32_t)LIVENESS_LONG_AGO);
    liveness->entries[rank] = news->is_gone ? LIVENESS_GONE : (uint8_t)rounds_ago;
  }
  return (struct liveness_message){liveness->round, {liveness->entries, (size_t)liveness->ranks}};
}
