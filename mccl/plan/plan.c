#include "mccl/plan/plan.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* Returns `items` with room for one more, or NULL. */
static void *with_room(struct plan *plan, void *items, int count, int *capacity, size_t size) {
  if (plan->out_of_memory) return NULL;
  if (count < *capacity) return items;
  *capacity = *capacity * 2 + 8;
  items = realloc(items, (size_t)*capacity * size);
  plan->out_of_memory = !items;
  return items;
}

void plan_step(struct plan *plan) {
  struct step *steps =
      with_room(plan, plan->steps, plan->step_count, &plan->step_capacity, sizeof *steps);
  if (!steps) return;
  plan->steps = steps;
  steps[plan->step_count++] = (struct step){.round = plan->round, .first = plan->operand_count};
}

static bool follows(struct operand operand, struct operand last) {
  return operand.place == PLACE_SLOT && last.place == PLACE_SLOT && operand.kind == last.kind &&
         operand.index == last.index + last.more + 1;
}

/* `count` is the length of the list that `operand` joins. */
static void append(struct plan *plan, struct operand operand, int *count) {
  if (*count > 0 && follows(operand, plan->operands[plan->operand_count - 1])) {
    struct operand *last = &plan->operands[plan->operand_count - 1];
    last->more = (int16_t)(last->more + operand.more + 1);
    return;
  }
  struct operand *operands = with_room(plan, plan->operands, plan->operand_count,
                                       &plan->operand_capacity, sizeof *operands);
  if (!operands) return;
  plan->operands = operands;
  operands[plan->operand_count++] = operand;
  plan->is_staged |= operand.place == PLACE_SLOT;
  ++*count;
}

void plan_read(struct plan *plan, struct operand source) {
  if (!plan->out_of_memory) append(plan, source, &plan->steps[plan->step_count - 1].source_count);
}

void plan_write(struct plan *plan, struct operand sink) {
  if (!plan->out_of_memory) append(plan, sink, &plan->steps[plan->step_count - 1].sink_count);
}

void plan_copy(struct plan *plan, struct operand source, struct operand sink) {
  plan_step(plan);
  plan_read(plan, source);
  plan_write(plan, sink);
}

void plan_next_round(struct plan *plan) {
  if (plan->step_count > 0 && plan->steps[plan->step_count - 1].round == plan->round) plan->round++;
}

static void infer_value_kinds(struct step *step, struct operand *sources) {
  struct operand *sinks = sources + step->source_count;
  bool relays = step->source_count == 1 && sources->place != PLACE_INPUT;
  step->kind = step->source_count > 1 || relays ? VALUE_RESULT : VALUE_INPUT;
  for (int i = 0; i < step->sink_count; i++) {
    if (sinks[i].place == PLACE_OUTPUT) step->kind = VALUE_RESULT;
    if (sinks[i].kind == VALUE_PARTIAL) step->kind = VALUE_PARTIAL;
  }
  for (int i = 0; i < step->sink_count; i++) sinks[i].kind = step->kind;
  if (relays && sources->kind != VALUE_PARTIAL) sources->kind = VALUE_RESULT;
  step->reduces = step->source_count > 1 || sources->kind != step->kind;
}

static void find_extent(struct step *step, const struct operand *operands) {
  int local = step->source_count + step->sink_count - 1;
  while (local > 0 && operands[local].place == PLACE_PEER) local--;
  assert(operands[local].place != PLACE_PEER);
  step->extent = operands[local];
}

/* Every rank drops the steps for the same blocks, so the rest of their plans still fit together.
 * The rounds are numbered again, without gaps. */
static void drop_empty_steps(struct plan *plan, int owners) {
  int steps = 0;
  int operands = 0;
  int old_round = 0;
  for (int s = 0; s < plan->step_count; s++) {
    struct step step = plan->steps[s];
    if (step.extent.index >= owners) continue;
    int count = step.source_count + step.sink_count;
    memmove(&plan->operands[operands], &plan->operands[step.first],
            (size_t)count * sizeof *plan->operands);
    step.first = operands;
    step.round = steps == 0 ? 0 : plan->steps[steps - 1].round + (step.round != old_round);
    old_round = plan->steps[s].round;
    plan->steps[steps++] = step;
    operands += count;
  }
  plan->step_count = steps;
  plan->operand_count = operands;
}

static int count_blocks(const struct operand *operands, int count) {
  int blocks = count;
  for (int i = 0; i < count; i++) blocks += operands[i].more;
  return blocks;
}

static void describe_staged_step(struct step *step, const struct operand *sources) {
  const struct operand *sinks = sources + step->source_count;
  int read = count_blocks(sources, step->source_count);
  int written = count_blocks(sinks, step->sink_count);
  step->blocks = MAX(read, written);
  step->reduces = read > written && sinks->place != PLACE_PEER;
  step->kind = sinks->place == PLACE_SLOT ? sinks->kind : sources->kind;
  if (sinks->place == PLACE_OUTPUT) step->kind = VALUE_RESULT;
}

static void measure(struct plan *plan) {
  for (int s = 0; s < plan->step_count; s++) {
    const struct step *step = &plan->steps[s];
    plan->most_sources = MAX(plan->most_sources, step->source_count);
    if (step->reduces) plan->most_sources = MAX(plan->most_sources, step->blocks);
  }
  for (int i = 0; i < plan->operand_count; i++) {
    struct operand operand = plan->operands[i];
    plan->uses_scratch |= operand.place == PLACE_SCRATCH;
    if (operand.place == PLACE_SLOT)
      plan->slots[operand.kind] = MAX(plan->slots[operand.kind], operand.index + operand.more + 1);
  }
}

/* Chains the steps that share a queue, so that both its ends agree on the order of messages. Two
 * passes, so that the first user of each queue finds the last. */
static void chain_queues(struct plan *plan, int16_t *last_user, int ranks) {
  assert(plan->step_count <= INT16_MAX);
  int16_t scratch_reader = 0;
  for (int pass = 0; pass < 2; pass++) {
    for (int s = 0; s < plan->step_count; s++) {
      const struct step *step = &plan->steps[s];
      for (int i = 0; i < step->source_count + step->sink_count; i++) {
        struct operand *operand = &plan->operands[step->first + i];
        bool is_sink = i >= step->source_count;
        operand->after = (int16_t)s;
        if (operand->place == PLACE_PEER) {
          int16_t *last = &last_user[is_sink * ranks + operand->index];
          operand->after = *last;
          *last = (int16_t)s;
        } else if (operand->place == PLACE_SCRATCH && is_sink) {
          operand->after = scratch_reader;
        } else if (operand->place == PLACE_SCRATCH) {
          scratch_reader = (int16_t)s;
        }
      }
    }
  }
}

/* `last_user` is negative for the queues that no step uses. */
static bool list_peers(struct plan *plan, const int16_t *last_user, int ranks) {
  int capacity = 0;
  for (int peer = 0; peer < ranks; peer++) {
    if (last_user[peer] < 0 && last_user[ranks + peer] < 0) continue;
    int *peers = with_room(plan, plan->peers, plan->peer_count, &capacity, sizeof *peers);
    if (!peers) return false;
    plan->peers = peers;
    peers[plan->peer_count++] = peer;
  }
  return true;
}

/* Until a step reads from a peer, a rank waits at most for room in a link. */
static bool sends_to_next_first(const struct plan *plan, int next) {
  for (int s = 0; s < plan->step_count; s++) {
    const struct step *step = &plan->steps[s];
    const struct operand *operands = &plan->operands[step->first];
    bool sends_to_next = false;
    bool sends = false;
    for (int i = 0; i < step->source_count + step->sink_count; i++) {
      if (operands[i].place != PLACE_PEER) continue;
      if (i < step->source_count) return false;
      sends = true;
      sends_to_next |= operands[i].index == next;
    }
    /* Staged plans only fill their slots before the first send, and that cannot wait. */
    if (plan->is_staged ? sends : sends_to_next)
      return sends_to_next && (plan->is_staged || step->round == 0);
  }
  return false;
}

static bool plan_finish(struct plan *plan, const struct topology *topology) {
  for (int s = 0; s < plan->step_count; s++) {
    struct step *step = &plan->steps[s];
    if (plan->is_staged) {
      describe_staged_step(step, &plan->operands[step->first]);
      continue;
    }
    infer_value_kinds(step, &plan->operands[step->first]);
    find_extent(step, &plan->operands[step->first]);
  }
  if (!plan->is_staged) drop_empty_steps(plan, topology->owners);
  measure(plan);
  plan->sends_to_next_first = sends_to_next_first(plan, topology_neighbour(topology, 1));

  size_t bytes = 2 * (size_t)topology->ranks * sizeof(int16_t);
  int16_t *last_user = malloc(bytes);
  if (!last_user) return false;
  memset(last_user, -1, bytes);
  chain_queues(plan, last_user, topology->ranks);
  bool listed = list_peers(plan, last_user, topology->ranks);
  free(last_user);
  return listed;
}

struct plan *plan_build(algorithm_fn algorithm, const struct topology *topology) {
  struct plan *plan = calloc(1, sizeof *plan);
  if (!plan) return NULL;
  algorithm(plan, topology);
  if (!plan->out_of_memory && plan_finish(plan, topology)) return plan;
  plan_free(plan);
  return NULL;
}

void plan_free(struct plan *plan) {
  if (!plan) return;
  free(plan->steps);
  free(plan->operands);
  free(plan->peers);
  free(plan);
}

size_t plan_bytes(const struct plan *plan) {
  return sizeof *plan + (size_t)plan->step_capacity * sizeof *plan->steps +
         (size_t)plan->operand_capacity * sizeof *plan->operands +
         (size_t)plan->peer_count * sizeof *plan->peers;
}
