/* `mccl sim` gives way to mccl-sim, a program of its own that lies beside this one. */
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <uv.h>

#include "mccl/cli/command.h"

/* A large job waits mostly for memory. Huge pages save a third of its time, and a deep cache of
 * freed blocks serves its datagrams. glibc reads these settings when a program starts, and a later
 * one wins. */
static void tune_allocator(void) {
  const char *own = getenv("GLIBC_TUNABLES");
  char *all;
  if (asprintf(&all, "glibc.malloc.hugetlb=1:glibc.malloc.tcache_count=65535%s%s", own ? ":" : "",
               own ? own : "") < 0)
    return;
  setenv("GLIBC_TUNABLES", all, 1);
  free(all);
}

int sim_main(int argc, char **argv) {
  (void)argc;
  char own[PATH_MAX], program[PATH_MAX + sizeof "/mccl-sim"];
  int error = uv_exepath(own, &(size_t){sizeof own});
  if (error) {
    command_error("cannot find the folder of this program: %s; run mccl-sim", uv_strerror(error));
    return EXIT_FAILURE;
  }
  snprintf(program, sizeof program, "%s/mccl-sim", dirname(own));
  argv[1] = program;
  tune_allocator();
  execv(program, argv + 1);
  command_error("cannot run %s: %s; install it beside mccl", program, strerror(errno));
  return EXIT_FAILURE;
}
