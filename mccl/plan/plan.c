#include "mccl/plan/plan.h"

#include <assert.h>
#include <stdlib.h>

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

static bool append(struct plan *plan, struct operand operand) {
  struct operand *operands = with_room(plan, plan->operands, plan->operand_count,
                                       &plan->operand_capacity, sizeof *operands);
  if (!operands) return false;
  plan->operands = operands;
  operands[plan->operand_count++] = operand;
  return true;
}

void plan_read(struct plan *plan, struct operand source) {
  if (append(plan, source)) plan->steps[plan->step_count - 1].source_count++;
}

void plan_write(struct plan *plan, struct operand sink) {
  if (append(plan, sink)) plan->steps[plan->step_count - 1].sink_count++;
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

/* Chains the steps that share a queue, so that both its ends agree on the order of messages. Two
 * passes, so that the first user of each queue finds the last. */
static void chain_queues(struct plan *plan, int *last_user, int ranks) {
  int scratch_reader = 0;
  for (int pass = 0; pass < 2; pass++) {
    for (int s = 0; s < plan->step_count; s++) {
      const struct step *step = &plan->steps[s];
      for (int i = 0; i < step->source_count + step->sink_count; i++) {
        struct operand *operand = &plan->operands[step->first + i];
        bool is_sink = i >= step->source_count;
        operand->after = s;
        if (operand->place == PLACE_PEER) {
          int *last = &last_user[is_sink * ranks + operand->index];
          operand->after = *last;
          *last = s;
        } else if (operand->place == PLACE_SCRATCH && is_sink) {
          operand->after = scratch_reader;
        } else if (operand->place == PLACE_SCRATCH) {
          scratch_reader = s;
        }
      }
    }
  }
}

static bool sends_to_next_first(const struct plan *plan, int next) {
  for (int s = 0; s < plan->step_count && plan->steps[s].round == 0; s++) {
    const struct step *step = &plan->steps[s];
    const struct operand *operands = &plan->operands[step->first];
    for (int i = step->source_count; i < step->source_count + step->sink_count; i++)
      if (operands[i].place == PLACE_PEER && operands[i].index == next)
        return step->source_count == 1 && operands->place == PLACE_INPUT;
  }
  return false;
}

static bool plan_finish(struct plan *plan, const struct topology *topology) {
  int *last_user = calloc(2 * (size_t)topology->ranks, sizeof *last_user);
  if (!last_user) return false;
  for (int s = 0; s < plan->step_count; s++) {
    struct step *step = &plan->steps[s];
    infer_value_kinds(step, &plan->operands[step->first]);
    find_extent(step, &plan->operands[step->first]);
  }
  for (int i = 0; i < plan->operand_count; i++)
    plan->uses_scratch |= plan->operands[i].place == PLACE_SCRATCH;
  chain_queues(plan, last_user, topology->ranks);
  plan->sends_to_next_first = sends_to_next_first(plan, topology_neighbour(topology, 1));
  free(last_user);
  return true;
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
  free(plan);
}
