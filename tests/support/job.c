/* The test process's side of a job: it forks the ranks, watches them and cleans up. */
#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/board.h"

/* How long the other ranks get to say what they saw, once one has failed. */
#define LAST_WORDS_SECONDS 0.3

struct process {
  pid_t pid;
  int status;
  int output;
};

struct run {
  const struct job *job;
  struct board *board;
  struct testnet network;
  char directory[sizeof "/tmp/mccl-test-XXXXXX"];
  struct process processes[JOB_MAX_RANKS];
  bool failed, skipped;
};

static bool in_rank, skipped_any;
static const int crash_signals[] = {SIGFPE, SIGILL, SIGSEGV, SIGBUS, SIGSYS};
static struct sigaction crash_actions[LENGTH(crash_signals)];

/* ThreadSanitizer would sleep for a second in every rank that exits with a thread alive. */
// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the name is its own
const char *__tsan_default_options(void) { return "atexit_sleep_ms=0"; }
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

/* cmocka replaces these handlers, and a rank needs the sanitizers' back. */
__attribute__((constructor)) static void save_crash_actions(void) {
  for (size_t i = 0; i < LENGTH(crash_signals); i++)
    sigaction(crash_signals[i], NULL, &crash_actions[i]);
}

static int host_of(const struct job *job, int rank) {
  if (job->transports == TRANSPORTS_SHM) return 0;
  if (job->transports != TRANSPORTS_MIXED) return rank;
  return job->hosts ? job->hosts[rank] - '0' : rank / 2;
}

static int count_hosts(const struct job *job) {
  int hosts = 0;
  for (int rank = 0; rank < job->ranks; rank++)
    if (host_of(job, rank) >= hosts) hosts = host_of(job, rank) + 1;
  return hosts;
}

static _Noreturn void become_rank(struct run *run, int index) {
  in_rank = true;
  check_detach();
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (size_t i = 0; i < LENGTH(crash_signals); i++)
    sigaction(crash_signals[i], &crash_actions[i], NULL);
  dup2(run->processes[index].output, STDOUT_FILENO);
  dup2(run->processes[index].output, STDERR_FILENO);
  for (int rank = 0; rank <= index; rank++) close(run->processes[rank].output);

  struct rank self = {.index = index,
                      .ranks = run->job->ranks,
                      .job = run->job,
                      .network = run->network.hosts ? &run->network : NULL,
                      .directory = run->directory,
                      .shared = run->board->shared,
                      .board = run->board};
  for (int rank = 0; rank < self.ranks; rank++) self.hosts[rank] = host_of(run->job, rank);
  rank_main(&self);
}

static void start_ranks(struct run *run) {
  fflush(NULL);
  for (int rank = 0; rank < run->job->ranks; rank++) {
    struct process *process = &run->processes[rank];
    process->output = memfd_create("output", MFD_CLOEXEC);
    CHECK(process->output >= 0);
    process->pid = fork();
    CHECK(process->pid >= 0);
    if (process->pid == 0) become_rank(run, rank);
    setpgid(process->pid, process->pid);
  }
}

static void deliver_signal(struct run *run, int rank) {
  struct rank_status *record = &run->board->ranks[rank];
  int signal = record->signal;
  if (!signal || seconds_now() < record->signal_time) return;
  if (signal == SIGKILL) record->doomed = true;
  if (signal == SIGSTOP) record->signal_time = seconds_now() + record->stop_seconds;
  record->signal = signal == SIGSTOP ? SIGCONT : 0;
  run->board->mark = board_clock(run->board);
  kill(run->processes[rank].pid, signal);
}

/* A stop takes effect only once each of the rank's threads has had a core. */
static void notice_stop(struct run *run, int rank) {
  if (run->board->ranks[rank].signal != SIGCONT) return;
  siginfo_t info = {0};
  waitid(P_PID, (id_t)run->processes[rank].pid, &info, WSTOPPED | WNOHANG);
  if (info.si_pid) run->board->ranks[rank].was_stopped = true;
}

static void advance_clock(struct board *board) {
  double gap = seconds_now() - board->stalled_seconds - board->last_poll;
  board->stalled_seconds = board->stalled_seconds + fmax(0, gap - STALL_SECONDS);
  board->last_poll = board_clock(board);
}

/* Leaves a zombie, so that the id of the rank's process group stays ours until we kill that. */
static bool has_ended(struct run *run, int rank) {
  struct rank_status *record = &run->board->ranks[rank];
  if (record->ended) return true;
  siginfo_t info = {0};
  waitid(P_PID, (id_t)run->processes[rank].pid, &info, WEXITED | WNOHANG | WNOWAIT);
  if (!info.si_pid) return false;
  bool exited = info.si_code == CLD_EXITED;
  if (exited && info.si_status == EXIT_SKIPPED)
    run->skipped = !run->failed; /* a skip must not hide an earlier failure */
  else if (exited ? info.si_status != 0 : !(record->doomed && info.si_status == SIGKILL))
    run->failed = true;
  record->ended = true;
  return true;
}

static void watch_ranks(struct run *run) {
  double allowed = run->job->deadline_seconds ? run->job->deadline_seconds : JOB_DEADLINE_SECONDS;
  double deadline = seconds_now() + allowed;
  while (seconds_now() < deadline) {
    advance_clock(run->board);
    int running = 0;
    for (int rank = 0; rank < run->job->ranks; rank++) {
      if (has_ended(run, rank)) continue;
      notice_stop(run, rank);
      deliver_signal(run, rank);
      running++;
    }
    if (!running || run->skipped) return;
    if (run->failed && deadline > seconds_now() + LAST_WORDS_SECONDS)
      deadline = seconds_now() + LAST_WORDS_SECONDS;
    sleep_seconds(POLL_SECONDS);
  }
  if (!run->failed) fprintf(stderr, "the job did not end within %g s\n", allowed);
  run->failed = true;
}

/* Whatever a rank has forked is in its process group, and is our child once the rank is gone. */
static void end_ranks(struct run *run) {
  for (int rank = 0; rank < run->job->ranks; rank++) kill(-run->processes[rank].pid, SIGKILL);
  for (int rank = 0; rank < run->job->ranks; rank++) {
    struct process *process = &run->processes[rank];
    waitpid(process->pid, &process->status, 0);
    while (waitpid(-process->pid, NULL, 0) > 0) continue;
    if (lseek(process->output, 0, SEEK_END) == 0) continue;
    if (run->job->may_print || run->skipped || run->failed || check_is_verbose()) continue;
    fprintf(stderr, "rank %d printed unasked\n", rank);
    run->failed = true;
  }
}

static void show_rank(const struct run *run, int rank) {
  const struct process *process = &run->processes[rank];
  if (!run->board->ranks[rank].ended)
    fprintf(stderr, "--- rank %d was still running\n", rank);
  else if (WIFSIGNALED(process->status))
    fprintf(stderr, "--- rank %d: %s\n", rank, strsignal(WTERMSIG(process->status)));
  else
    fprintf(stderr, "--- rank %d exited with %d\n", rank, WEXITSTATUS(process->status));
  char text[BUFSIZ];
  lseek(process->output, 0, SEEK_SET);
  for (ssize_t bytes; (bytes = read(process->output, text, sizeof text)) > 0;)
    fwrite(text, 1, (size_t)bytes, stderr);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
  (void)status, (void)kind, (void)walk;
  return remove(path);
}

const void *job_run(const struct job *job) {
  static alignas(max_align_t) char results[JOB_SHARED_BYTES];
  CHECK(job->ranks >= 1 && job->ranks <= JOB_MAX_RANKS);
  struct run run = {.job = job, .directory = "/tmp/mccl-test-XXXXXX"};
  if (job->network.rails && !testnet_create(&run.network, &job->network, count_hosts(job)))
    job_skip("no right to make network namespaces");
  CHECK(mkdtemp(run.directory));
  run.board = mmap(NULL, sizeof *run.board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANON, -1, 0);
  CHECK(run.board != MAP_FAILED);
  /* On one machine the port only names the rendezvous: it has to differ between test programs. */
  run.board->master_port = 10000 + getpid() % 20000;
  run.board->mark = run.board->last_poll = seconds_now();
  prctl(PR_SET_CHILD_SUBREAPER, 1);

  start_ranks(&run);
  watch_ranks(&run);
  end_ranks(&run);

  for (int rank = 0; rank < job->ranks; rank++) {
    if (run.failed || run.skipped || check_is_verbose()) show_rank(&run, rank);
    close(run.processes[rank].output);
  }
  memcpy(results, run.board->shared, sizeof results);
  munmap(run.board, sizeof *run.board);
  nftw(run.directory, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
  testnet_destroy(&run.network);
  if (run.skipped) job_skip("a rank lacks what the test needs");
  if (run.failed) FAIL("the job failed");
  return results;
}

void job_skip(const char *why) {
  fprintf(stderr, "skipped: %s\n", why);
  if (in_rank) _exit(EXIT_SKIPPED);
  skipped_any = true;
  skip();
  abort();
}

void job_run_entry(void **state) { job_run(*state); }

int job_run_tests(const struct CMUnitTest *tests, size_t count, int argc, char **argv) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  if (argc > 1) cmocka_set_test_filter(argv[1]);
  if (_cmocka_run_group_tests(argv[0], tests, count, NULL, NULL)) return EXIT_FAILURE;
  return skipped_any ? EXIT_SKIPPED : EXIT_SUCCESS;
}
