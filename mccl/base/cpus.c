#include "mccl/base/cpus.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool read_line(const char *path, const char *prefix, char *line, int size) {
  FILE *file = fopen(path, "re");
  if (!file) return false;
  bool found = false;
  while (!found && fgets(line, size, file)) found = strncmp(line, prefix, strlen(prefix)) == 0;
  fclose(file);
  if (found) line[strcspn(line, "\n")] = '\0';
  return found;
}

static int whole_cores(long quota_us, long period_us) {
  if (quota_us <= 0 || period_us <= 0) return 0;
  return quota_us < period_us ? 1 : (int)(quota_us / period_us);
}

/* The tightest limit of this process's cgroup and those above it. */
static int unified_quota(void) {
  char line[PATH_MAX];
  if (!read_line("/proc/self/cgroup", "0::", line, sizeof line)) return 0;
  char *group = line + strlen("0::");
  int tightest = 0;
  for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
    *end = '\0';
    char path[PATH_MAX + 32];
    char limit[64];
    snprintf(path, sizeof path, "/sys/fs/cgroup%s/cpu.max", group);
    if (!read_line(path, "", limit, sizeof limit)) continue;
    char *period;
    long quota_us = strtol(limit, &period, 10);
    int cores = whole_cores(quota_us, strtol(period, NULL, 10));
    if (cores > 0 && (tightest == 0 || cores < tightest)) tightest = cores;
  }
  return tightest;
}

static int legacy_quota(void) {
  char quota[32];
  char period[32];
  if (!read_line("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "", quota, sizeof quota) ||
      !read_line("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "", period, sizeof period))
    return 0;
  return whole_cores(strtol(quota, NULL, 10), strtol(period, NULL, 10));
}

struct cpus cpus_read(void) {
  struct cpus cpus = {.quota = unified_quota()};
  if (cpus.quota == 0) cpus.quota = legacy_quota();
  /* This fails if the machine has more processors than the set holds, or a filter denies it. */
  if (sched_getaffinity(0, sizeof cpus.allowed, &cpus.allowed) != 0)
    memset(&cpus.allowed, 0xff, sizeof cpus.allowed);
  return cpus;
}
