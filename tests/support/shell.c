#include "tests/support/shell.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/check.h"

void shell_run(const char *script, struct shell_result *result) {
  int output = memfd_create("output", MFD_CLOEXEC);
  CHECK(output >= 0);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
  char *arguments[] = {"sh", "-ec", "PATH=$PATH:/usr/sbin:/sbin; eval \"$0\"", (char *)script,
                       NULL};
  pid_t shell;
  CHECK_EQUAL(posix_spawn(&shell, "/bin/sh", &actions, NULL, arguments, environ), 0);
  posix_spawn_file_actions_destroy(&actions);

  int status;
  CHECK_EQUAL(TEMP_FAILURE_RETRY(waitpid(shell, &status, 0)), shell);
  result->status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  ssize_t bytes = pread(output, result->output, sizeof result->output - 1, 0);
  CHECK(bytes >= 0);
  result->output[bytes] = '\0';
  close(output);
}

bool shell_finds(const char *program) {
  struct shell_result result;
  shell_run(TEXT("command -v '%s'", program), &result);
  return result.status == 0;
}
