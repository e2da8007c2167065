#include "mccl/cli/run_dir.h"

#include <errno.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "mccl/cli/command.h"

enum { MAX_OPEN_FOLDERS = 16 };

static char path[PATH_MAX + sizeof "/mccl-run-XXXXXX"];

bool run_dir_create(void) {
  const char *base = getenv("TMPDIR");
  if (!base || !*base) base = P_tmpdir;
  /* The path is absolute, because a rank may change its working directory. */
  if (realpath(base, path)) {
    size_t length = strlen(path);
    snprintf(path + length, sizeof path - length, "/mccl-run-XXXXXX");
    if (mkdtemp(path)) return setenv("MCCL_RUN_DIR", path, true) == 0;
  }
  path[0] = '\0';
  return command_error("cannot make the job's folder in %s: %s; set TMPDIR", base, strerror(errno));
}

static int remove_entry(const char *name, const struct stat *status, int kind, struct FTW *place) {
  (void)status, (void)kind, (void)place;
  remove(name);
  return 0;
}

void run_dir_remove(void) {
  if (path[0]) nftw(path, remove_entry, MAX_OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}
