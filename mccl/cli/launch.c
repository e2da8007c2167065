#include "mccl/cli/launch.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "mccl/cli/command.h"
#include "mccl/cli/orphans.h"
#include "mccl/cli/run_dir.h"
#include "mccl/cli/supervisor.h"

/* A signal that the caller ignores, as nohup does SIGHUP, stays ignored. */
static sigset_t signals_to_relay(void) {
  static const int candidates[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM,
                                   SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT};
  sigset_t signals;
  sigemptyset(&signals);
  for (size_t i = 0; i < sizeof candidates / sizeof *candidates; i++) {
    struct sigaction action;
    sigaction(candidates[i], NULL, &action);
    if (action.sa_handler != SIG_IGN) sigaddset(&signals, candidates[i]);
  }
  return signals;
}

/* Passes signals on until the supervisor ends, and returns its wait status. */
static int relay(const sigset_t *signals, pid_t supervisor, int channel, bool *interrupted) {
  int status = 0;
  while (waitpid(supervisor, &status, WNOHANG) == 0) {
    int number = sigwaitinfo(signals, NULL);
    if (number < 0 || number == SIGCHLD) continue;
    *interrupted |= number == SIGINT;
    /* The ranks have no terminal, so the kernel would ignore SIGTSTP. Send SIGSTOP instead. */
    unsigned char message = number == SIGTSTP ? SIGSTOP : number;
    send(channel, &message, 1, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (number == SIGTSTP) raise(SIGSTOP);
  }
  return status;
}

int launch(const struct launch_options *job) {
  sigset_t signals = signals_to_relay();
  sigset_t original_mask;
  sigaddset(&signals, SIGCHLD);
  signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &signals, &original_mask);
  orphans_adopt();
  unsetenv("MCCL_RUN_DIR"); /* An outer job's folder is not this job's. */
  if (job->has_run_dir && !run_dir_create()) return EXIT_FAILURE;

  int channel[2];
  pid_t supervisor = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, channel) ? -1 : fork();
  if (supervisor < 0) {
    command_error("cannot start the ranks: %s", strerror(errno));
    run_dir_remove();
    return EXIT_FAILURE;
  }
  if (supervisor == 0) {
    close(channel[0]);
    _exit(supervise(job, channel[1]));
  }
  close(channel[1]);

  bool interrupted = false;
  int status = relay(&signals, supervisor, channel[0], &interrupted);
  close(channel[0]);
  if (WIFSIGNALED(status)) {
    orphans_kill();
    run_dir_remove();
    command_error("the ranks' supervisor was ended by signal %d", WTERMSIG(status));
    return EXIT_SIGNALLED + WTERMSIG(status);
  }
  /* A shell stops a loop on Ctrl-C only if the command itself was killed by SIGINT. */
  if (interrupted && WEXITSTATUS(status) == EXIT_SIGNALLED + SIGINT) {
    raise(SIGINT);
    sigprocmask(SIG_SETMASK, &original_mask, NULL);
  }
  return WEXITSTATUS(status);
}
