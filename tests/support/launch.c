#include "tests/support/launch.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/bulk.h"
#include "tests/support/container.h"
#include "tests/support/shell.h"

#define RANK_ARGUMENT "as-rank"
#define REPORT "rank %d of %d is done"

void launch_prepare_host(struct rank *self) {
  container_set_names(self, TEXT("node%d", self->index),
                      "127.0.0.1 localhost\n10.77.0.1 node0\n10.77.0.2 node1\n");
  unsetenv("MCCL_TRANSPORT");
  setenv("TMPDIR", self->directory, 1);
}

void launch_serve_as_rank(int argc, char **argv) {
  if (argc < 2 || strcmp(argv[1], RANK_ARGUMENT) != 0) return;
  check_detach();
  alarm(JOB_DEADLINE_SECONDS); /* a launcher takes its ranks out of the harness's reach */
  mcclComm_t comm;
  int rank, ranks;
  OK(mcclCommInitFromEnv(&comm, NULL));
  OK(mcclCommUserRank(comm, &rank));
  OK(mcclCommCount(comm, &ranks));
  const char *job = getenv(LAUNCH_JOB_VARIABLE);
  OK(checked_all_reduce(comm, 100 * KI, job ? 1000 * (uint32_t)strtoul(job, NULL, 10) : 0));
  OK(mcclCommDestroy(comm));
  printf(REPORT "\n", rank, ranks);
  exit(EXIT_SUCCESS);
}

static void run_launcher(const char *launcher, struct shell_result *result) {
  const char *name = TEXT("%.*s", (int)strcspn(launcher, " "), launcher);
  if (!shell_finds(name)) job_skip(TEXT("%s is not installed", name));
  char program[PATH_MAX];
  CHECK(realpath("/proc/self/exe", program));
  setenv("TEST_PROGRAM", program, 1);
  shell_run(TEXT("%s \"$TEST_PROGRAM\" " RANK_ARGUMENT, launcher), result);
}

void launch_in_vain(const char *launcher, const char *phrase, const char *other_phrase) {
  struct shell_result result;
  run_launcher(launcher, &result);
  CHECK(result.status != 0 && !strstr(result.output, "is done"));
  CHECK_SAYS(result.output, phrase, other_phrase);
}

void launch(const char *launcher, int first, int count, int ranks) {
  struct shell_result result;
  run_launcher(launcher, &result);
  if (result.status) FAIL("%s exited with %d:\n%s", launcher, result.status, result.output);
  for (int rank = first; rank < first + count; rank++)
    CHECK_SAYS(result.output, TEXT(REPORT, rank, ranks));
}
