/* Runs other programs from a test or a rank. */
#ifndef TESTS_SUPPORT_SHELL_H
#define TESTS_SUPPORT_SHELL_H

#include <stdbool.h>

struct shell_result {
  int status;        /* as the shell's $? */
  char output[8192]; /* the start of standard output and error */
};

/* Runs `script` under `sh -e`, with nothing on its standard input. */
void shell_run(const char *script, struct shell_result *result);

/* Whether a program is on the PATH. */
bool shell_finds(const char *program);

#endif
