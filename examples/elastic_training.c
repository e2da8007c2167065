/* Data-parallel training that goes on when a rank dies:
 *
 *   mccl run -n 4 --keep-going build/bin/elastic_training [VICTIM]
 *
 * The ranks fit a linear model by gradient descent. Halfway, rank VICTIM (0 unless given) kills
 * itself. The others shrink the communicator, share out its samples, and finish.
 */
#include <mccl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { FEATURES = 32, SAMPLES = 1024, STEPS = 200 };

static const double LEARNING_RATE = 0.5;

/* The same on all ranks. */
struct model {
  double weights[FEATURES];
  double loss;
  int step;
};

struct group {
  mcclComm_t comm;
  int rank, ranks;
};

static void check(mcclResult_t result) {
  if (result == mcclSuccess) return;
  fprintf(stderr, "%s\n", mcclGetLastError(NULL));
  exit(EXIT_FAILURE);
}

static double milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static struct group describe_group(mcclComm_t comm) {
  struct group group = {.comm = comm};
  check(mcclCommUserRank(comm, &group.rank));
  check(mcclCommCount(comm, &group.ranks));
  return group;
}

/* Any rank can make any sample. The true weight of feature f is f. */
static double make_sample(int sample, double features[FEATURES]) {
  uint64_t state = (uint64_t)sample;
  double label = 0;
  for (int f = 0; f < FEATURES; f++) {
    state = (state ^ state >> 29) * 6364136223846793005U + 1442695040888963407U;
    features[f] = (double)(state >> 11) * 0x1p-52 - 1;
    label += f * features[f];
  }
  return label;
}

/* The model changes only if the all-reduce succeeds. */
static mcclResult_t train_step(struct model *model, const struct group *group) {
  double sums[FEATURES + 1] = {0}; /* the gradient, then the loss */
  for (int sample = group->rank; sample < SAMPLES; sample += group->ranks) {
    double features[FEATURES];
    double error = -make_sample(sample, features);
    for (int f = 0; f < FEATURES; f++) error += model->weights[f] * features[f];
    for (int f = 0; f < FEATURES; f++) sums[f] += error * features[f];
    sums[FEATURES] += error * error;
  }
  mcclResult_t result =
      mcclAllReduce(sums, sums, FEATURES + 1, mcclFloat64, mcclSum, group->comm, NULL);
  if (result != mcclSuccess) return result;
  for (int f = 0; f < FEATURES; f++) model->weights[f] -= LEARNING_RATE * sums[f] / SAMPLES;
  model->loss = sums[FEATURES] / SAMPLES;
  model->step++;
  return mcclSuccess;
}

/* A call can succeed on some ranks and fail on others, so the survivors may be a step apart. They
 * all go on from the model of their new rank 0. */
static mcclResult_t recover(struct model *model, struct group *group) {
  static int failed[MCCL_MAX_RANKS];
  int count = 0;
  mcclComm_t smaller = NULL;
  check(mcclCommAgreeOnFailed(group->comm, failed, &count));
  check(mcclCommShrink(group->comm, failed, count, &smaller, NULL, MCCL_SHRINK_ABORT));
  check(mcclCommDestroy(group->comm));
  *group = describe_group(smaller);

  struct model agreed;
  mcclResult_t result = mcclBroadcast(model, &agreed, sizeof agreed, mcclUint8, 0, smaller, NULL);
  if (result == mcclSuccess) *model = agreed;
  return result;
}

static void recover_and_report(struct model *model, struct group *group, double began_ms) {
  char cause[512];
  snprintf(cause, sizeof cause, "%s", mcclGetLastError(group->comm));
  mcclResult_t result = mcclRemoteError;
  for (int tries = group->ranks; tries > 0 && result != mcclSuccess; tries--)
    result = recover(model, group);
  check(result);
  if (group->rank == 0)
    printf("%s\nrecovered in %.0f ms, at step %d with %d ranks\n", cause, milliseconds() - began_ms,
           model->step, group->ranks);
}

int main(int argc, char **argv) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  mcclComm_t comm = NULL;
  check(mcclCommInitFromEnv(&comm, NULL));
  struct group group = describe_group(comm);

  char *end = "";
  long victim = argc > 1 ? strtol(argv[1], &end, 10) : 0;
  if (argc > 2 || *end || victim < 0 || victim >= group.ranks || group.ranks < 2) {
    fprintf(stderr,
            "usage: elastic_training [VICTIM], on 2 or more ranks, of which VICTIM is one\n");
    return EXIT_FAILURE;
  }
  bool is_victim = group.rank == victim;

  struct model model = {0};
  while (model.step < STEPS) {
    if (is_victim && model.step == STEPS / 2) raise(SIGKILL);
    double began_ms = milliseconds();
    if (train_step(&model, &group) != mcclSuccess)
      recover_and_report(&model, &group, began_ms);
    else if (group.rank == 0 && (model.step == 1 || model.step % 50 == 0))
      printf("step %3d on %d ranks: loss %.3g\n", model.step, group.ranks, model.loss);
  }
  check(mcclCommDestroy(group.comm));
  return model.loss < 1e-6 ? EXIT_SUCCESS : EXIT_FAILURE;
}
