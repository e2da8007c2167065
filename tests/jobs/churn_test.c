/* A seeded job whose processes are killed and replaced over and over, in the middle of sums,
 * shrinks and grows. Every sum is checked, all ranks must agree on every grow, and nothing may
 * leak.
 *
 * CHURN_SEED and CHURN_KILLS choose the run. A seed repeats the plan, but not the scheduler's part.
 * Labels: slow
 */
#include <malloc.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "tests/support/bulk.h"
#include "tests/support/draw.h"
#include "tests/support/job.h"
#include "tests/support/usage.h"

enum {
  WORKERS = 6,
  MAX_KILLS = 5000,
  MAX_GROWS = 2 * MAX_KILLS,
};

/* A new rank that is killed before it has connected costs this much. A grow that misses it on a
 * loaded machine is repeated. */
static const double GROW_TIMEOUT_SECONDS = 0.4;
static const double POLL_SECONDS = 0.001, ROUND_LIMIT_SECONDS = 60;

enum phase { ELSEWHERE, IN_SUM, IN_SHRINK, IN_GROW, PHASES };

struct offer {
  mcclUniqueId id;
  int grow, rank, ranks;
};

struct usage {
  long descriptors, threads;
  double heap_kib, address_space_mib;
};

/* A place for one process at a time. */
struct slot {
  pid_t pid;
  _Atomic enum phase phase, fatal_phase;
  int fatal_percent; /* how far into that phase */
  atomic_int rank;
  atomic_int round; /* the latest in which it finished a sum with all workers */
  atomic_bool wants_offer;
  struct offer offer;
};

struct churn {
  mcclUniqueId first_id;
  atomic_bool has_first_id, stop;
  atomic_int round, grows;
  struct slot slots[WORKERS];
  _Atomic double phase_seconds[PHASES]; /* how long each took lately, when nothing failed */
  int kills[PHASES];
  /* The worker that is spared in the second half, and what it held early on and at the end. */
  atomic_int spared, spared_rounds;
  struct usage early, late;
  atomic_char outcomes[MAX_GROWS];
};

_Static_assert(sizeof(struct churn) <= JOB_SHARED_BYTES, "the ranks share it");

struct worker {
  struct churn *churn;
  struct slot *slot;
  mcclComm_t comm;
  int rank, ranks;
  uint32_t step;
  double entered; /* its phase, on the clock */
};

static void enter(struct worker *worker, enum phase phase) {
  struct slot *slot = worker->slot;
  slot->phase = phase;
  worker->entered = seconds_now();
  if (!atomic_compare_exchange_strong(&slot->fatal_phase, &phase, ELSEWHERE)) return;
  timer_t timer;
  struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
  double seconds = worker->churn->phase_seconds[phase] * slot->fatal_percent / 100;
  struct itimerspec delay = {.it_value.tv_nsec = 1 + (long)(1e9 * seconds)};
  CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0 &&
        timer_settime(timer, 0, &delay, NULL) == 0);
}

static void leave(struct worker *worker, bool succeeded) {
  double seconds = seconds_now() - worker->entered;
  if (succeeded && seconds < GROW_TIMEOUT_SECONDS)
    worker->churn->phase_seconds[worker->slot->phase] = seconds;
  worker->slot->phase = ELSEWHERE;
}

/* The step is the job's state, and the salt of its sums, so these check the handover too. */
static mcclResult_t move_to(struct worker *worker, mcclComm_t comm) {
  OK(mcclCommDestroy(worker->comm));
  worker->comm = comm;
  OK(mcclCommSetTimeout(comm, 0));
  OK(mcclCommUserRank(comm, &worker->rank));
  OK(mcclCommCount(comm, &worker->ranks));
  worker->slot->rank = worker->rank;
  return mcclBroadcast(&worker->step, &worker->step, 1, mcclUint32, 0, comm, NULL);
}

static mcclResult_t shrink(struct worker *worker) {
  int failed[WORKERS], count;
  mcclComm_t smaller;
  enter(worker, IN_SHRINK);
  OK(mcclCommAgreeOnFailed(worker->comm, failed, &count));
  OK(mcclCommShrink(worker->comm, failed, count, &smaller, NULL, MCCL_SHRINK_ABORT));
  leave(worker, true);
  return move_to(worker, smaller);
}

/* Returns the larger communicator, or NULL. */
static mcclComm_t grow(struct worker *worker, const struct offer *offer, bool has_id) {
  mcclComm_t larger;
  mcclConfig_t config = MCCL_CONFIG_INITIALIZER;
  config.timeoutSeconds = GROW_TIMEOUT_SECONDS;
  enter(worker, IN_GROW);
  mcclCommGrow(worker->comm, offer->ranks, has_id ? &offer->id : NULL, offer->rank, &larger,
               &config);
  leave(worker, larger);
  char own = larger ? 'y' : 'n';
  char earlier = atomic_exchange(&worker->churn->outcomes[offer->grow], own);
  if (earlier && earlier != own)
    FAIL("the ranks disagree on grow %d: %s", offer->grow, mcclGetLastError(NULL));
  return larger;
}

static mcclResult_t make_offers(struct worker *worker, struct offer *offer) {
  struct slot *waiting[WORKERS];
  int count = 0;
  for (struct slot *slot = worker->churn->slots; slot < worker->churn->slots + WORKERS; slot++)
    if (slot->wants_offer) waiting[count++] = slot;
  if (count == 0) return mcclSuccess;
  mcclResult_t result = mcclCommGetUniqueId(worker->comm, &offer->id);
  if (result != mcclSuccess) return result;
  offer->ranks += count;
  offer->grow = worker->churn->grows++;
  CHECK_BELOW(offer->grow, MAX_GROWS);
  for (int i = 0; i < count; i++) {
    waiting[i]->offer = *offer;
    waiting[i]->offer.rank = worker->ranks + i;
    waiting[i]->wants_offer = false;
  }
  return mcclSuccess;
}

/* The ranks take turns to make the id. */
static mcclResult_t take_in_replacements(struct worker *worker) {
  int maker = (int)(worker->step % (uint32_t)worker->ranks);
  struct offer offer = {.rank = -1, .ranks = worker->ranks};
  mcclResult_t result = worker->rank == maker ? make_offers(worker, &offer) : mcclSuccess;
  if (result == mcclSuccess)
    result = mcclBroadcast(&offer, &offer, sizeof offer, mcclUint8, maker, worker->comm, NULL);
  if (result != mcclSuccess || offer.ranks == worker->ranks) return result;
  mcclComm_t larger = grow(worker, &offer, worker->rank == maker);
  return larger ? move_to(worker, larger) : mcclSuccess;
}

static mcclComm_t join_as_replacement(struct worker *worker) {
  mcclComm_t comm = NULL;
  while (!comm) {
    worker->slot->wants_offer = true;
    while (worker->slot->wants_offer) sleep_seconds(POLL_SECONDS);
    comm = grow(worker, &worker->slot->offer, true);
  }
  return comm;
}

static mcclComm_t join_at_start(struct churn *churn, int rank) {
  if (rank == 0) OK(mcclGetUniqueId(&churn->first_id));
  if (rank == 0) churn->has_first_id = true;
  while (!churn->has_first_id) sleep_seconds(POLL_SECONDS);
  mcclComm_t comm;
  OK(mcclCommInitRank(&comm, WORKERS, churn->first_id, rank));
  return comm;
}

static struct usage measure_usage(void) {
  return (struct usage){usage_descriptors(), usage_threads(), (double)mallinfo2().uordblks / 1024,
                        usage_address_space_mib()};
}

static void note_full_size(struct worker *worker, int round) {
  struct churn *churn = worker->churn;
  if (worker->slot->round == round) return;
  /* By then it has become rank 0, and has had each role. */
  if (worker->slot - churn->slots == churn->spared && worker->rank == 0) {
    churn->late = measure_usage();
    if (churn->spared_rounds++ == 0) churn->early = churn->late;
  }
  worker->slot->round = round;
}

/* Returns mcclInProgress when the job is over. */
static mcclResult_t take_step(struct worker *worker) {
  int round = worker->churn->round, stop = worker->churn->stop;
  uint64_t random = worker->step;
  enter(worker, IN_SUM);
  mcclResult_t result = checked_all_reduce(worker->comm, draw_size(&random, 15), worker->step++);
  if (result == mcclSuccess)
    result = mcclAllReduce(&stop, &stop, 1, mcclInt, mcclMax, worker->comm, NULL);
  leave(worker, result == mcclSuccess);
  if (result != mcclSuccess) return result;
  if (worker->ranks < WORKERS) return take_in_replacements(worker);
  note_full_size(worker, round);
  return stop ? mcclInProgress : mcclSuccess;
}

static void work(struct churn *churn, int index, bool is_replacement) {
  struct worker worker = {.churn = churn, .slot = &churn->slots[index]};
  struct usage before = measure_usage();
  mcclResult_t result =
      move_to(&worker, is_replacement ? join_as_replacement(&worker) : join_at_start(churn, index));
  while (result != mcclInProgress)
    result = result == mcclSuccess ? take_step(&worker) : shrink(&worker);
  OK(mcclCommDestroy(worker.comm));
  usage_await_threads(before.threads);
  CHECK_BELOW(usage_descriptors(), before.descriptors + LIBUV_DESCRIPTORS + 1);
}

/* ---- The process that starts the workers, and does not use MCCL ---- */

static void start_worker(struct churn *churn, int index, bool is_replacement) {
  pid_t pid = fork();
  CHECK(pid >= 0);
  if (pid > 0) {
    churn->slots[index].pid = pid;
    return;
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  work(churn, index, is_replacement);
  exit(EXIT_SUCCESS);
}

/* Returns how many it has replaced. */
static int replace_the_dead(struct churn *churn) {
  int replaced = 0, status;
  for (int index = 0; index < WORKERS; index++) {
    struct slot *slot = &churn->slots[index];
    if (waitpid(slot->pid, &status, WNOHANG) == 0) continue;
    if (!WIFSIGNALED(status) || WTERMSIG(status) != SIGKILL)
      FAIL("a worker ended with wait status %#x", status);
    churn->kills[slot->phase]++;
    slot->phase = ELSEWHERE;
    start_worker(churn, index, true);
    replaced++;
  }
  return replaced;
}

/* Waits for so many deaths, and then until all workers have summed together again. */
static void await_recovery(struct churn *churn, int deaths) {
  double deadline = seconds_now() + ROUND_LIMIT_SECONDS;
  for (; (deaths -= replace_the_dead(churn)) > 0; sleep_seconds(POLL_SECONDS))
    CHECK_BELOW(seconds_now(), deadline);
  int round = ++churn->round;
  for (int index = 0; index < WORKERS; index++)
    for (; churn->slots[index].round != round; sleep_seconds(POLL_SECONDS)) {
      CHECK_EQUAL(replace_the_dead(churn), 0);
      CHECK_BELOW(seconds_now(), deadline);
    }
}

/* Rank 0 coordinates the votes and runs a shrink's rendezvous, so it gets more than its share. */
static int draw_victim(struct churn *churn, uint64_t *random, unsigned excluded) {
  int wanted_rank = draw_below(random, 3) ? draw_below(random, WORKERS) : 0, index = 0;
  while (churn->slots[index].rank != wanted_rank) index++;
  while (excluded >> index & 1) index = (index + 1) % WORKERS;
  return index;
}

static void doom(struct slot *slot, enum phase phase, uint64_t *random) {
  slot->fatal_percent = draw_below(random, 110);
  slot->fatal_phase = phase;
}

/* One worker dies in a sum. Another may die in the shrink that follows. Then an old rank, or the
 * first one's replacement, may die in the grow. Returns the number of kills. */
static int play_round(struct churn *churn, uint64_t *random, int most_kills) {
  unsigned excluded = churn->spared < WORKERS ? 1U << churn->spared : 0;
  int first = draw_victim(churn, random, excluded);
  int second = draw_victim(churn, random, excluded |= 1U << first);
  int third = draw_below(random, 2) ? first : draw_victim(churn, random, excluded | 1U << second);
  bool in_shrink = draw_below(random, 2) && most_kills > 1;
  bool in_grow = draw_below(random, 3) && most_kills > 2;

  if (in_shrink) doom(&churn->slots[second], IN_SHRINK, random);
  if (in_grow && third != first) doom(&churn->slots[third], IN_GROW, random);
  doom(&churn->slots[first], IN_SUM, random);
  if (in_grow && third == first) {
    siginfo_t death;
    CHECK(waitid(P_PID, (id_t)churn->slots[first].pid, &death, WEXITED | WNOWAIT) == 0);
    doom(&churn->slots[first], IN_GROW, random);
  }
  await_recovery(churn, 1 + in_shrink + in_grow);
  return 1 + in_shrink + in_grow;
}

static void run_churn(struct rank *self) {
  struct churn *churn = self->shared;
  int all_kills = (int)self->job->variant, status;
  uint64_t random = (uint64_t)number_in("CHURN_SEED", 1);
  churn->spared = WORKERS;
  for (int index = 0; index < WORKERS; index++) start_worker(churn, index, false);
  await_recovery(churn, 0);
  for (int kills = 0; kills < all_kills; kills += play_round(churn, &random, all_kills - kills))
    if (churn->spared == WORKERS && kills >= all_kills / 2) churn->spared = 0;
  churn->stop = true;
  for (int index = 0; index < WORKERS; index++)
    CHECK(waitpid(churn->slots[index].pid, &status, 0) > 0 && status == 0);
}

static void churn_on(enum job_transports transports, long default_kills) {
  long kills = number_in("CHURN_KILLS", default_kills);
  CHECK(kills >= 40 && kills <= MAX_KILLS);
  check_context("CHURN_SEED=%ld CHURN_KILLS=%ld", number_in("CHURN_SEED", 1), kills);
  const struct churn *churn =
      job_run(&(struct job){.body = run_churn,
                            .ranks = 1,
                            .transports = transports,
                            .manual_start = true,
                            .deadline_seconds = JOB_DEADLINE_SECONDS + 2 * (double)kills,
                            .variant = kills});
  int failed_grows = 0;
  for (int grow = 0; grow < churn->grows; grow++) failed_grows += churn->outcomes[grow] == 'n';
  printf("%ld kills: %d in sums, %d in shrinks, %d in grows; %d of %d grows failed\n", kills,
         churn->kills[IN_SUM], churn->kills[IN_SHRINK], churn->kills[IN_GROW], failed_grows,
         churn->grows);
  const struct usage *early = &churn->early, *late = &churn->late;
  printf("over %d rounds: descriptors %ld to %ld, threads %ld to %ld, heap %.0f to %.0f KiB, "
         "address space %.0f to %.0f MiB\n",
         churn->spared_rounds, early->descriptors, late->descriptors, early->threads, late->threads,
         early->heap_kib, late->heap_kib, early->address_space_mib, late->address_space_mib);
  CHECK(churn->kills[IN_SHRINK] > 0 && churn->kills[IN_GROW] > 0 && churn->spared_rounds > 1);
  /* Connections that a vote needed may not have been closed yet, nor a failed rendezvous. */
  CHECK_BELOW(late->descriptors, early->descriptors + 3 * WORKERS);
  CHECK_BELOW(late->threads, early->threads + 3);
  if (SANITIZED) return;
  CHECK_BELOW(late->heap_kib, early->heap_kib + 1024);
  CHECK_BELOW(late->address_space_mib, early->address_space_mib + 256);
}

static void a_job_on_shared_memory_outlives_all_its_processes(void **state) {
  (void)state;
  churn_on(TRANSPORTS_SHM, 200);
}

static void a_job_on_udp_outlives_all_its_processes(void **state) {
  (void)state;
  churn_on(TRANSPORTS_UDP, 50);
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_job_on_shared_memory_outlives_all_its_processes),
      cmocka_unit_test(a_job_on_udp_outlives_all_its_processes),
  };
  return RUN_TESTS(tests, argc, argv);
}
