/* The simulator's command line; docs/contributing.md describes it. */
#include <errno.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "crypto/aead.h"
#include "crypto/keys.h"
#include "tests/sim/simulations.h"

enum {
  /* This is processor time, so it holds on a loaded machine. Only an endless loop comes near it. */
  SEED_SECONDS = 60,
  /* Each seed that is a multiple of this is run twice, and both runs must be identical. */
  REPEATED_SEEDS = 16,
  /* A run of this many seeds must have met every kind of fault. */
  COVERING_SEEDS = 100,
  EXIT_USAGE = 2,
};

typedef void (*seed_fn)(uint64_t seed, bool traced, struct tally *tally);

static void run_here(seed_fn run, uint64_t seed, bool traced, struct tally *tally) {
  setrlimit(RLIMIT_CPU, &(struct rlimit){SEED_SECONDS, SEED_SECONDS + 1});
  struct tally again = *tally;
  run(seed, traced, tally);
  if (traced || seed % REPEATED_SEEDS) return;
  run(seed, false, &again);
  REQUIRE(again.history == tally->history, "the same seed takes another course");
}

/* Runs a seed in a process of its own, so that the parent can name the seed after a crash. */
static bool passes(seed_fn run, uint64_t seed, bool traced, struct tally *tally) {
  fflush(stdout);
  pid_t child = fork();
  REQUIRE(child >= 0, "cannot fork: %s", strerror(errno));
  if (child == 0) {
    run_here(run, seed, traced, tally);
    exit(EXIT_SUCCESS);
  }
  int status;
  REQUIRE(waitpid(child, &status, 0) == child, "cannot wait: %s", strerror(errno));
  if (WIFSIGNALED(status)) printf("the simulation fails: %s\n", strsignal(WTERMSIG(status)));
  return status == 0;
}

static void print_network_tally(const struct tally *tally) {
  printf("%" PRIu64 " datagrams; %" PRIu64 " sent again, %" PRIu64 " rejected, %" PRIu64
         " lost to full queues and %" PRIu64 " to full buffers\nseeds struck by",
         tally->datagrams, tally->retransmissions, tally->rejected, tally->queue_drops,
         tally->buffer_drops);
  for (int kind = 0; kind < FAULT_KINDS; kind++)
    printf("%s %s %" PRIu64, kind ? "," : "", fault_name(kind), tally->seeds_struck[kind]);
  printf("\n%" PRIu64 " side groups, %" PRIu64 " reset with data to send; %" PRIu64
         " seeds with stripes, %" PRIu64 " beside CUBIC\n",
         tally->side_groups, tally->resets_in_flight, tally->striped_seeds, tally->shared_seeds);
}

static void check_traversal_tally(const struct tally *tally, uint64_t count) {
  for (int fault = 0; fault < TRAVERSAL_FAULTS; fault++)
    printf("%s %" PRIu64 ", ", traversal_fault_name(fault), tally->traversal_faults[fault]);
  printf("%" PRIu64 " changes to TCP, %" PRIu64 " back to UDP, %" PRIu64 " streams restarted\n",
         tally->changes_to_tcp, tally->changes_to_udp, tally->restarted_streams);
  REQUIRE(count < COVERING_SEEDS || (tally->changes_to_udp && tally->restarted_streams),
          "no seed has gone to TCP and back, or none has restarted a stream");
}

/* Returns NULL if `mode` takes no seeds. */
static seed_fn find_seeded(const char *mode) {
  if (strcmp(mode, "faults") == 0) return fault_seed_run;
  if (strcmp(mode, "traversal") == 0) return traversal_seed_run;
  return strcmp(mode, "executor") == 0 ? executor_seed_run : NULL;
}

static int run_seeds(seed_fn run, char **argv, uint64_t first, uint64_t count, bool traced) {
  struct tally *tally =
      mmap(NULL, sizeof *tally, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  REQUIRE(tally != MAP_FAILED, "no memory for the tally");
  /* OpenSSL takes longer to start than most seeds do to run, so it starts once, here. */
  REQUIRE(keys_extract(&(struct secret){{0}}, NULL, "", 1) && aead_available(AEAD_FASTEST) &&
              aead_available(AEAD_OPENSSL),
          "OpenSSL fails");
  for (uint64_t seed = first; seed - first < count; seed++) {
    if (passes(run, seed, traced, tally)) continue;
    printf("seed %" PRIu64 " fails. Replay it: %s %s %" PRIu64 " --trace\n", seed, argv[0], argv[1],
           seed);
    return EXIT_FAILURE;
  }
  printf("%" PRIu64 " seeds pass; %" PRIu64 " calls, history %016" PRIx64 "\n", count, tally->calls,
         tally->history);
  if (run == traversal_seed_run) check_traversal_tally(tally, count);
  if (run != fault_seed_run) return EXIT_SUCCESS;
  print_network_tally(tally);
  for (int kind = 0; kind < FAULT_KINDS && count >= COVERING_SEEDS; kind++)
    REQUIRE(tally->seeds_struck[kind], "no seed has met %s", fault_name(kind));
  REQUIRE(count < COVERING_SEEDS ||
              (tally->resets_in_flight && tally->striped_seeds && tally->shared_seeds),
          "no seed has met a reset in mid-transfer, or stripes, or a rival");
  return EXIT_SUCCESS;
}

/* Runs the scenario called `name`, or all if that is NULL. Returns whether any matched. */
static bool run_rates(const char *name, bool traced) {
  bool found = false;
  for (size_t i = 0; rates_name(i); i++) {
    if (name && strcmp(name, rates_name(i)) != 0) continue;
    rates_run(i, traced);
    found = true;
  }
  return found;
}

static bool parse_number(const char *text, uint64_t *number) {
  char *end;
  errno = 0;
  *number = strtoull(text, &end, 10);
  return *text >= '0' && *text <= '9' && !*end && !errno;
}

int main(int argc, char **argv) {
  setvbuf(stdout, NULL, _IOLBF, 0); /* a crash must not lose the end of a trace */
  bool traced = strcmp(argv[argc - 1], "--trace") == 0;
  argc -= traced;
  const char *mode = argc > 1 ? argv[1] : "";
  seed_fn run = find_seeded(mode);
  uint64_t first, count = 1;
  if (run && (argc == 3 || argc == 4) && parse_number(argv[2], &first) &&
      (argc == 3 || parse_number(argv[3], &count)) && count > 0)
    return run_seeds(run, argv, first, count, traced);
  if (strcmp(mode, "rates") == 0 && argc <= 3 && run_rates(argc == 3 ? argv[2] : NULL, traced))
    return EXIT_SUCCESS;

  fprintf(stderr, "usage: simulator faults|traversal|executor FIRST_SEED [COUNT] [--trace]\n"
                  "       simulator rates [SCENARIO] [--trace]\nThe scenarios are:");
  for (size_t i = 0; rates_name(i); i++) fprintf(stderr, " %s", rates_name(i));
  fprintf(stderr, "\n");
  return EXIT_USAGE;
}
