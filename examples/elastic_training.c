/* Data-parallel training that goes on when a rank dies, and takes in its replacement:
 *
 *   mccl run -n 4 --respawn 1 build/bin/elastic_training [VICTIM]
 *
 * The ranks fit a linear model by gradient descent. Halfway, rank VICTIM (0 unless given) kills
 * itself. The others shrink the communicator, and share out its samples. When its replacement has
 * started, they grow again and hand it the model. With --keep-going, they finish without one.
 */
#include <mccl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { FEATURES = 32, SAMPLES = 1024, STEPS = 200 };
enum { REPORT_EVERY = 50, GROW_EVERY = 25 }; /* steps */
enum { MAX_REPLACEMENTS = 100, PATIENCE_MS = 10000, POLL_US = 1000 };

static const double LEARNING_RATE = 0.5;
static const double CONVERGED_LOSS = 1e-6; /* The labels have no noise, so the fit can be exact. */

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

/* A call can succeed on some ranks and fail on others, so the survivors may be a step apart, and a
 * new rank has no model yet. All go on from that of rank 0, which is the oldest. */
static mcclResult_t move_to(mcclComm_t comm, struct model *model, struct group *group) {
  check(mcclCommDestroy(group->comm));
  *group = describe_group(comm);
  struct model agreed;
  mcclResult_t result = mcclBroadcast(model, &agreed, sizeof agreed, mcclUint8, 0, comm, NULL);
  if (result == mcclSuccess) *model = agreed;
  return result;
}

/* A job that spans hosts should also pass MCCL_SHRINK_MAJORITY, in case its network splits. */
static mcclResult_t shrink(struct model *model, struct group *group) {
  static int failed[MCCL_MAX_RANKS];
  int count = 0;
  mcclComm_t smaller = NULL;
  check(mcclCommAgreeOnFailed(group->comm, failed, &count));
  check(mcclCommShrink(group->comm, failed, count, &smaller, NULL, MCCL_SHRINK_ABORT));
  return move_to(smaller, model, group);
}

static void recover(struct model *model, struct group *group, double began_ms) {
  char cause[512];
  snprintf(cause, sizeof cause, "%s", mcclGetLastError(group->comm));
  mcclResult_t result = mcclRemoteError;
  for (int tries = group->ranks; tries > 0 && result != mcclSuccess; tries--)
    result = shrink(model, group);
  check(result);
  if (group->rank == 0)
    printf("%s\nrecovered in %.0f ms, at step %d with %d ranks\n", cause, milliseconds() - began_ms,
           model->step, group->ranks);
}

/* ---- Replacements ----
 *
 * Replacement k leaves the file request-k in MCCL_RUN_DIR, and rank 0 answers with offer-k. */

struct offer {
  mcclUniqueId id;
  int ranks;
};

struct path {
  char text[4096];
};

static struct path path_of(const char *kind, int replacement) {
  struct path path;
  snprintf(path.text, sizeof path.text, "%s/%s-%d", getenv("MCCL_RUN_DIR"), kind, replacement);
  return path;
}

/* The file appears with all its contents at once. */
static void put_file(const char *kind, int replacement, const struct offer *contents) {
  struct path draft = path_of("draft", replacement);
  FILE *file = fopen(draft.text, "w");
  if (file && (!contents || fwrite(contents, sizeof *contents, 1, file) == 1) &&
      fclose(file) == 0 && rename(draft.text, path_of(kind, replacement).text) == 0)
    return;
  perror(draft.text);
  exit(EXIT_FAILURE);
}

/* Returns the number of a replacement that waits, or 0. */
static int take_request(double patience_ms) {
  double deadline_ms = milliseconds() + patience_ms;
  do {
    for (int replacement = 1; replacement <= MAX_REPLACEMENTS; replacement++)
      if (remove(path_of("request", replacement).text) == 0) return replacement;
  } while (milliseconds() < deadline_ms && usleep(POLL_US) == 0);
  return 0;
}

/* Takes in one replacement, if one is there. An error means that the group has failed. */
static mcclResult_t try_to_grow(struct model *model, struct group *group, double patience_ms) {
  int replacement = group->rank == 0 ? take_request(patience_ms) : 0;
  mcclResult_t result = mcclBroadcast(&replacement, &replacement, 1, mcclInt, 0, group->comm, NULL);
  if (result != mcclSuccess || replacement == 0) return result;

  struct offer offer = {.ranks = group->ranks + 1};
  if (group->rank == 0) {
    if ((result = mcclCommGetUniqueId(group->comm, &offer.id)) != mcclSuccess) return result;
    put_file("offer", replacement, &offer);
  }
  double began_ms = milliseconds();
  mcclComm_t larger = NULL;
  mcclConfig_t config = MCCL_CONFIG_INITIALIZER;
  config.timeoutSeconds = PATIENCE_MS / 1e3; /* The replacement may have died since its request. */
  result = mcclCommGrow(group->comm, offer.ranks, group->rank == 0 ? &offer.id : NULL, -1, &larger,
                        &config);
  if (result != mcclSuccess) {
    if (group->rank == 0) printf("%s\n", mcclGetLastError(NULL));
    return mcclSuccess; /* Training goes on with the old ranks. */
  }
  check(mcclCommSetTimeout(larger, 0));
  result = move_to(larger, model, group);
  if (result == mcclSuccess && group->rank == 0)
    printf("took in a replacement in %.0f ms, at step %d with %d ranks\n",
           milliseconds() - began_ms, model->step, group->ranks);
  return result;
}

static mcclComm_t join_as_replacement(int replacement) {
  put_file("request", replacement, NULL);
  double deadline_ms = milliseconds() + PATIENCE_MS;
  FILE *file = NULL;
  while (!(file = fopen(path_of("offer", replacement).text, "r")) && milliseconds() < deadline_ms)
    usleep(POLL_US);
  struct offer offer;
  if (!file || fread(&offer, sizeof offer, 1, file) != 1) {
    fprintf(stderr, "replacement %d got no id from the running ranks\n", replacement);
    exit(EXIT_FAILURE);
  }
  fclose(file);
  mcclComm_t comm = NULL;
  check(mcclCommGrow(NULL, offer.ranks, &offer.id, offer.ranks - 1, &comm, NULL));
  return comm;
}

/* ---- The job ---- */

static long number_in(const char *variable) {
  const char *text = getenv(variable);
  return text ? strtol(text, NULL, 10) : 0;
}

static void train(struct model *model, struct group *group, bool is_victim) {
  long wanted_ranks = getenv("MCCL_RUN_DIR") ? number_in("WORLD_SIZE") : 0;
  while (model->step < STEPS) {
    if (is_victim && model->step == STEPS / 2) raise(SIGKILL);
    double began_ms = milliseconds();
    mcclResult_t result = train_step(model, group);
    if (result == mcclSuccess && group->rank == 0 &&
        (model->step == 1 || model->step % REPORT_EVERY == 0))
      printf("step %3d on %d ranks: loss %.3g\n", model->step, group->ranks, model->loss);
    /* These steps are so short that the job would end before a new process has started. */
    if (result == mcclSuccess && group->ranks < wanted_ranks && model->step % GROW_EVERY == 0)
      result = try_to_grow(model, group, model->step == STEPS * 3 / 4 ? PATIENCE_MS : 0);
    if (result != mcclSuccess) recover(model, group, began_ms);
  }
}

/* FNV-1a, so that the ranks' output shows whether their weights have the same bits. */
static unsigned long long hash_weights(const struct model *model) {
  const unsigned char *bytes = (const unsigned char *)model->weights;
  uint64_t hash = 14695981039346656037U;
  for (size_t i = 0; i < sizeof model->weights; i++) hash = (hash ^ bytes[i]) * 1099511628211U;
  return hash;
}

static void refuse_usage(void) {
  fprintf(stderr, "usage: elastic_training [VICTIM], on 2 or more ranks, of which VICTIM is one\n");
  exit(EXIT_FAILURE);
}

int main(int argc, char **argv) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  char *end = "";
  long victim = argc > 1 ? strtol(argv[1], &end, 10) : 0;
  if (argc > 2 || *end || victim < 0) refuse_usage();

  struct model model = {0};
  struct group group = {0};
  bool is_victim = false;
  int replacement = (int)number_in("MCCL_RESPAWNED");
  if (replacement) {
    double began_ms = milliseconds();
    if (move_to(join_as_replacement(replacement), &model, &group) != mcclSuccess)
      recover(&model, &group, began_ms);
  } else {
    mcclComm_t comm = NULL;
    check(mcclCommInitFromEnv(&comm, NULL));
    group = describe_group(comm);
    if (victim >= group.ranks || group.ranks < 2) refuse_usage();
    is_victim = group.rank == victim;
  }

  train(&model, &group, is_victim);
  printf("rank %d of %d ends with weights %016llx\n", group.rank, group.ranks,
         hash_weights(&model));
  check(mcclCommDestroy(group.comm));
  return model.loss < CONVERGED_LOSS ? EXIT_SUCCESS : EXIT_FAILURE;
}
