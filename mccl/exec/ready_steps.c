#include "mccl/exec/ready_steps.h"

#include <stdlib.h>
#include <sys/param.h>

#include "mccl/exec/step.h"

enum { WORD_BITS = 64, NO_STEP = -1 };

struct step_waiters {
  int first; /* of the steps that wait for this one */
  int next;  /* in the list in which this one waits */
};

/* No round gets ahead of the one before it, so a step need look no further back than that. */
struct round_state {
  size_t least; /* of its steps' cursors */
  int at_least; /* how many have that cursor */
  int first_step, end_step;
  int first_waiter;
};

bool ready_steps_reserve(struct ready_steps *ready, int step_count) {
  if (step_count <= ready->capacity) return true;
  ready_steps_free(ready);
  size_t count = (size_t)step_count;
  ready->bits = malloc(howmany(count, WORD_BITS) * sizeof *ready->bits);
  ready->steps = malloc(count * sizeof *ready->steps);
  ready->rounds = malloc(count * sizeof *ready->rounds);
  if (!ready->bits || !ready->steps || !ready->rounds) return false;
  ready->capacity = step_count;
  return true;
}

void ready_steps_free(struct ready_steps *ready) {
  free(ready->bits);
  free(ready->steps);
  free(ready->rounds);
  *ready = (struct ready_steps){0};
}

static struct link_waiter bit_of(const struct ready_steps *ready, int s) {
  return (struct link_waiter){&ready->bits[(unsigned)s / WORD_BITS],
                              UINT64_C(1) << (unsigned)s % WORD_BITS};
}

static void set_ready(struct ready_steps *ready, int s) {
  struct link_waiter own = bit_of(ready, s);
  *own.word |= own.bit;
}

static void set_unready(struct ready_steps *ready, int s) {
  struct link_waiter own = bit_of(ready, s);
  *own.word &= ~own.bit;
}

void ready_steps_begin(struct executor *executor) {
  struct ready_steps *ready = &executor->ready;
  const struct plan *plan = executor->run.plan;
  for (int s = 0; s < plan->step_count; s++) {
    struct round_state *round = &ready->rounds[plan->steps[s].round];
    if (s == 0 || plan->steps[s].round != plan->steps[s - 1].round)
      *round = (struct round_state){.first_step = s, .first_waiter = NO_STEP};
    round->at_least++;
    round->end_step = s + 1;
    executor->cursors[s] = 0;
    ready->steps[s].first = NO_STEP;
    if (s % WORD_BITS == 0) ready->bits[s / WORD_BITS] = 0;
    set_ready(ready, s);
  }
}

static void wait_in(struct ready_steps *ready, int *first_waiter, int s) {
  set_unready(ready, s);
  ready->steps[s].next = *first_waiter;
  *first_waiter = s;
}

static void wake_all(struct ready_steps *ready, int *first_waiter) {
  for (int s = *first_waiter; s != NO_STEP; s = ready->steps[s].next) set_ready(ready, s);
  *first_waiter = NO_STEP;
}

/* Steps that share a queue use it in turn. Returns a predecessor on one of this step's queues that
 * has not finished its chunk, or NO_STEP. */
static int find_step_in_turn(const struct executor *executor, int s, size_t tile) {
  const struct plan *plan = executor->run.plan;
  const struct step *step = &plan->steps[s];
  size_t chunk_start = tile < executor->chunk_tiles ? 0 : tile - tile % executor->chunk_tiles;
  size_t chunk_end = MIN(chunk_start + executor->chunk_tiles, executor->run.tiles);
  for (int i = 0; i < step->source_count + step->sink_count; i++) {
    int before = plan->operands[step->first + i].after;
    if (executor->cursors[before] < (before < s ? chunk_end : chunk_start)) return before;
  }
  return NO_STEP;
}

static void move_cursor(struct executor *executor, int s) {
  struct ready_steps *ready = &executor->ready;
  struct execution *run = &executor->run;
  struct round_state *round = &ready->rounds[run->plan->steps[s].round];
  size_t tile = executor->cursors[s]++;
  if (tile + 1 == run->tiles) set_unready(ready, s);
  wake_all(ready, &ready->steps[s].first);
  if (tile != round->least || --round->at_least > 0) return;
  wake_all(ready, &round->first_waiter);
  if (++round->least == run->tiles) {
    run->first_unfinished = round->end_step;
    run->rounds_landed += run->by_round;
    return;
  }
  for (int other = round->first_step; other < round->end_step; other++)
    round->at_least += executor->cursors[other] == round->least;
}

static bool advance_step(struct executor *executor, int s) {
  struct ready_steps *ready = &executor->ready;
  struct execution *run = &executor->run;
  const struct step *step = &run->plan->steps[s];
  size_t tile = executor->cursors[s];
  struct round_state *earlier = step->round > 0 ? &ready->rounds[step->round - 1] : NULL;
  if (earlier && earlier->least <= (run->by_round ? run->tiles - 1 : tile)) {
    wait_in(ready, &earlier->first_waiter, s);
    return false;
  }
  int in_turn = find_step_in_turn(executor, s, tile);
  if (in_turn != NO_STEP) {
    wait_in(ready, &ready->steps[in_turn].first, s);
    return false;
  }
  run->blocked_on = NULL;
  if (step_try(executor, step, tile)) {
    move_cursor(executor, s);
    return true;
  }
  if (run->blocked_on) {
    *run->blocked_on = bit_of(ready, s);
    set_unready(ready, s);
  }
  return false;
}

bool ready_steps_advance(struct executor *executor) {
  struct execution *run = &executor->run;
  int rounds_landed = run->rounds_landed;
  bool moved = false;
  for (int word = run->first_unfinished / WORD_BITS; word * WORD_BITS < run->plan->step_count;
       word++) {
    /* The word is read again after each step, which may have woken later ones. */
    for (uint64_t bits, later = UINT64_MAX; (bits = executor->ready.bits[word] & later);) {
      int bit = __builtin_ctzll(bits);
      later = UINT64_MAX << 1 << bit;
      moved |= advance_step(executor, word * WORD_BITS + bit);
      if (run->result != mcclInProgress || run->rounds_landed != rounds_landed) return moved;
    }
  }
  return moved;
}

int ready_steps_awaited(const struct executor *executor) {
  const struct execution *run = &executor->run;
  const size_t *cursors = executor->cursors;
  /* Only the step in the earliest chunk is sure to wait for a peer and not for another step. */
  int first = run->first_unfinished;
  while (first < run->plan->step_count && cursors[first] == run->tiles) first++;
  for (int s = first + 1; s < run->plan->step_count && !run->by_round; s++)
    if (cursors[s] / executor->chunk_tiles < cursors[first] / executor->chunk_tiles) first = s;
  int peer = -1;
  for (int s = first; peer < 0 && s < run->plan->step_count; s++)
    if (cursors[s] < run->tiles) peer = step_awaited(executor, &run->plan->steps[s]);
  return peer;
}
