#include "mccl/cli/supervisor.h"

#include <errno.h>
#include <mccl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>
#include <uv.h>

#include "mccl/cli/binding.h"
#include "mccl/cli/command.h"
#include "mccl/cli/orphans.h"
#include "mccl/cli/run_dir.h"

/* After a rank fails, the others get this long to see the error and print it before they are
 * stopped. */
enum { FAILURE_REPORT_MS = 2000 };

enum phase { RUNNING, FAILING, STOPPING };

struct supervisor {
  const struct launch_options *job;
  uv_loop_t loop;
  uv_poll_t channel;
  uv_signal_t child_ended;
  uv_timer_t deadline;
  struct cpu_list cpus; /* those that the launcher may use, if it binds */
  enum phase phase;
  int alive; /* including replacements that are about to start */
  int respawns_granted;
  bool any_succeeded;
  int first_failure, first_tolerated; /* exit statuses */
  uv_process_t ranks[MCCL_MAX_RANKS]; /* the id is 0 unless the rank is alive */
  int replacement_of[MCCL_MAX_RANKS]; /* by rank, its MCCL_RESPAWNED */
};

/* ---- Stopping ---- */

/* Each rank leads a process group, so that a signal also reaches a program that a
 * script started. */
static void signal_ranks(struct supervisor *self, int number) {
  for (int rank = 0; rank < self->job->ranks; rank++)
    if (self->ranks[rank].pid) kill(-self->ranks[rank].pid, number);
}

static void on_grace_over(uv_timer_t *timer) {
  struct supervisor *self = timer->loop->data;
  command_error("killing the ranks that did not stop within %d s", self->job->grace_seconds);
  if (!self->first_failure) self->first_failure = EXIT_SIGNALLED + SIGKILL;
  uv_stop(&self->loop);
}

static void ask_to_stop(struct supervisor *self, int number) {
  signal_ranks(self, number);
  signal_ranks(self, SIGCONT);
  if (self->phase == STOPPING) return;
  self->phase = STOPPING;
  uv_timer_start(&self->deadline, on_grace_over, self->job->grace_seconds * UINT64_C(1000), 0);
}

static void on_failure_report_over(uv_timer_t *timer) { ask_to_stop(timer->loop->data, SIGTERM); }

static void on_channel(uv_poll_t *channel, int status, int events) {
  (void)events;
  struct supervisor *self = channel->loop->data;
  int descriptor = -1;
  unsigned char number = 0;
  uv_fileno((uv_handle_t *)channel, &descriptor);
  if (status < 0 || read(descriptor, &number, 1) != 1)
    uv_stop(&self->loop);
  else if (number == SIGHUP || number == SIGINT || number == SIGQUIT || number == SIGTERM)
    ask_to_stop(self, number);
  else
    signal_ranks(self, number);
}

/* ---- Ranks that end ---- */

static void note_failure(struct supervisor *self, int rank, int status, int signal_number,
                         bool is_replaced) {
  bool tolerated =
      is_replaced || (self->job->keep_going && signal_number && self->phase == RUNNING);
  int *first = tolerated ? &self->first_tolerated : &self->first_failure;
  if (!*first) *first = signal_number ? EXIT_SIGNALLED + signal_number : status;
  if (self->phase != RUNNING) return;

  char sequel[sizeof "; starting replacement -2147483648 of -2147483648"] = "";
  if (is_replaced)
    snprintf(sequel, sizeof sequel, "; starting replacement %d of %d", self->respawns_granted,
             self->job->respawns);
  if (!signal_number)
    command_error("rank %d exited with status %d%s", rank, status, sequel);
  else if (signal_number != SIGPIPE) /* SIGPIPE only means that the reader has exited */
    command_error("rank %d was ended by signal %d (%s)%s", rank, signal_number,
                  strsignal(signal_number), sequel);
  if (self->job->keep_going) return;
  self->phase = FAILING;
  uv_timer_start(&self->deadline, on_failure_report_over, FAILURE_REPORT_MS, 0);
}

static void note_one_fewer(struct supervisor *self) {
  if (--self->alive == 0) uv_stop(&self->loop);
}

static void replace_rank(uv_handle_t *closed);

static void on_rank_ended(uv_process_t *process, int64_t status, int signal_number) {
  struct supervisor *self = process->loop->data;
  int rank = (int)(process - self->ranks);
  bool succeeded = status == 0 && signal_number == 0;
  bool is_replaced = !succeeded && signal_number != SIGPIPE && self->phase == RUNNING &&
                     self->respawns_granted < self->job->respawns;
  process->pid = 0;
  self->any_succeeded |= succeeded;
  if (is_replaced) self->replacement_of[rank] = ++self->respawns_granted;
  if (!succeeded) note_failure(self, rank, (int)status, signal_number, is_replaced);
  if (is_replaced)
    uv_close((uv_handle_t *)process, replace_rank);
  else
    note_one_fewer(self);
}

static bool is_rank(const struct supervisor *self, pid_t pid) {
  for (int rank = 0; rank < self->job->ranks; rank++)
    if (self->ranks[rank].pid == pid) return true;
  return false;
}

/* Reaps adopted orphans, which would otherwise remain as zombies. libuv reaps the ranks. */
static void on_child_ended(uv_signal_t *handle, int number) {
  (void)number;
  siginfo_t child = {0};
  while (waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) == 0 && child.si_pid &&
         !is_rank(handle->loop->data, child.si_pid))
    waitpid(child.si_pid, NULL, 0);
}

/* ---- Starting ---- */

/* Holds a port until this process ends, so that no other job is given it, yet lets a rank listen
 * there with SO_REUSEADDR, as PyTorch's store does. Returns 0 on failure. */
static int reserve_port(void) {
  struct sockaddr_in address = {.sin_family = AF_INET};
  socklen_t size = sizeof address;
  int holder = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (holder < 0 || bind(holder, (struct sockaddr *)&address, size) != 0 ||
      getsockname(holder, (struct sockaddr *)&address, &size) != 0 ||
      setsockopt(holder, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) != 0)
    return 0;
  return ntohs(address.sin_port);
}

static void export_number(const char *name, int number) {
  char text[16];
  snprintf(text, sizeof text, "%d", number);
  setenv(name, text, true);
}

static void export_job(int ranks, int port) {
  export_number("WORLD_SIZE", ranks);
  export_number("LOCAL_WORLD_SIZE", ranks);
  export_number("GROUP_RANK", 0);
  export_number("MASTER_PORT", port);
  setenv("MASTER_ADDR", "127.0.0.1", true);
  if (ranks > 1) setenv("OMP_NUM_THREADS", "1", false);
  /* An outer torchrun's store is not this job's. */
  unsetenv("TORCHELASTIC_USE_AGENT_STORE");
  unsetenv("MCCL_RESPAWNED");
}

/* Kills the rank even if the launcher and the supervisor are both killed at once. */
static void die_with_parent(void) { prctl(PR_SET_PDEATHSIG, SIGKILL); }

/* Returns an exit status, and prints an error unless that is 0. */
static int start_rank(struct supervisor *self, int rank) {
  if (self->job->bind) binding_apply(&self->cpus, rank, self->job->ranks);
  export_number("RANK", rank);
  export_number("LOCAL_RANK", rank);
  uv_stdio_container_t streams[] = {
      {.flags = rank == 0 ? UV_INHERIT_FD : UV_IGNORE, .data.fd = STDIN_FILENO},
      {.flags = UV_INHERIT_FD, .data.fd = STDOUT_FILENO},
      {.flags = UV_INHERIT_FD, .data.fd = STDERR_FILENO}};
  uv_process_options_t options = {.exit_cb = on_rank_ended,
                                  .file = self->job->program,
                                  .args = self->job->arguments,
                                  .flags = UV_PROCESS_DETACHED,
                                  .stdio_count = sizeof streams / sizeof *streams,
                                  .stdio = streams};
  int error = uv_spawn(&self->loop, &self->ranks[rank], &options);
  if (!error) return EXIT_SUCCESS;
  command_error("cannot start %s as rank %d: %s", self->job->program, rank, uv_strerror(error));
  return error == UV_ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}

static void replace_rank(uv_handle_t *closed) {
  struct supervisor *self = closed->loop->data;
  int rank = (int)((uv_process_t *)closed - self->ranks);
  export_number("MCCL_RESPAWNED", self->replacement_of[rank]);
  int status = self->phase == RUNNING ? start_rank(self, rank) : EXIT_SUCCESS;
  if (!self->first_failure) self->first_failure = status;
  if (!self->ranks[rank].pid) note_one_fewer(self);
}

/* Returns libuv's error. */
static int open_loop(struct supervisor *self, int channel) {
  int error = uv_loop_init(&self->loop);
  self->loop.data = self;
  if (!error) error = uv_timer_init(&self->loop, &self->deadline);
  if (!error) error = uv_poll_init(&self->loop, &self->channel, channel);
  if (!error) error = uv_poll_start(&self->channel, UV_READABLE, on_channel);
  if (!error) error = uv_signal_init(&self->loop, &self->child_ended);
  if (!error) error = uv_signal_start(&self->child_ended, on_child_ended, SIGCHLD);

  sigset_t child_ended;
  sigemptyset(&child_ended);
  sigaddset(&child_ended, SIGCHLD);
  sigprocmask(SIG_UNBLOCK, &child_ended, NULL);
  return error;
}

static int run_job(struct supervisor *self, int channel) {
  int port = reserve_port();
  int error = port ? open_loop(self, channel) : uv_translate_sys_error(errno);
  if (error) {
    command_error("cannot prepare the job: %s", uv_strerror(error));
    return EXIT_FAILURE;
  }
  export_job(self->job->ranks, port);
  if (self->job->bind) binding_read(&self->cpus);
  pthread_atfork(NULL, NULL, die_with_parent);
  for (; self->alive < self->job->ranks; self->alive++) {
    int status = start_rank(self, self->alive);
    if (status != EXIT_SUCCESS) return status;
  }
  uv_run(&self->loop, UV_RUN_DEFAULT);
  if (self->first_failure) return self->first_failure;
  return self->any_succeeded ? EXIT_SUCCESS : self->first_tolerated;
}

int supervise(const struct launch_options *job, int channel) {
  static struct supervisor self;
  self.job = job;
  /* A new session keeps signals for the user's terminal or process group from reaching this
   * process. */
  setsid();
  signal(SIGPIPE, SIG_IGN);
  orphans_adopt();
  int status = run_job(&self, channel);
  signal_ranks(&self, SIGKILL);
  orphans_kill();
  run_dir_remove();
  return status;
}
