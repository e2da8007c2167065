#include "engines/cores.h"

#include <errno.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

struct quota {
  long cores;
  ino_t group; /* the cgroup that sets it */
};

/* Reads up to two numbers. What is missing, or is "max", reads as 0. */
static void read_numbers(const char *folder, const char *name, long *first, long *second) {
  char path[2 * PATH_MAX];
  char line[64];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  FILE *file = fopen(path, "re");
  if (!file || !fgets(line, sizeof line, file)) line[0] = '\0';
  if (file) fclose(file);
  char *rest;
  *first = strtol(line, &rest, 10);
  if (second) *second = strtol(rest, NULL, 10);
}

static void tighten(struct quota *quota, const char *folder) {
  long quota_us;
  long period_us;
  read_numbers(folder, "cpu.max", &quota_us, &period_us);
  if (quota_us <= 0) {
    read_numbers(folder, "cpu.cfs_quota_us", &quota_us, NULL);
    read_numbers(folder, "cpu.cfs_period_us", &period_us, NULL);
  }
  struct stat status;
  if (quota_us <= 0 || period_us <= 0 || stat(folder, &status) != 0) return;
  long cores = quota_us < period_us ? 1 : quota_us / period_us;
  if (cores <= quota->cores) *quota = (struct quota){cores, status.st_ino};
}

/* A line of /proc/self/cgroup is "0::GROUP" in version 2, and "N:CONTROLLERS:GROUP" in 1. */
static void tighten_by_hierarchy(struct quota *quota, const char *root, char *line) {
  strsep(&line, ":");
  char *controllers = strsep(&line, ":");
  char *group = strsep(&line, "\n");
  if (!group) return;
  const char *mount = *controllers ? NULL : "";
  while (!mount && controllers)
    if (strcmp(strsep(&controllers, ","), "cpu") == 0) mount = "/cpu";
  for (char *end = group + strlen(group); mount && end; end = strrchr(group, '/')) {
    *end = '\0';
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s/sys/fs/cgroup%s%s", root, mount, group);
    tighten(quota, folder);
  }
}

struct engine_set cores_within_quota(const struct engine_set *allowed, const char *root) {
  struct quota quota = {.cores = LONG_MAX};
  char line[PATH_MAX];
  snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
  FILE *groups = fopen(line, "re");
  while (groups && fgets(line, sizeof line, groups)) tighten_by_hierarchy(&quota, root, line);
  if (groups) fclose(groups);

  int count = set_count(allowed);
  if (quota.cores >= count) return *allowed;
  /* The range of cores starts at a hash of the cgroup, so that not all cgroups use the lowest
   * cores. */
  uint64_t position = (quota.group * UINT64_C(0x9e3779b97f4a7c15)) >> 32;
  struct engine_set usable = {0};
  for_each_engine(core, allowed) {
    if ((long)(position++ % (uint64_t)count) < quota.cores) set_add(&usable, core);
  }
  return usable;
}

mcclResult_t cores_usable(struct engine_set *usable) {
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof mask, &mask) != 0)
    return error_from_errno("read the affinity mask");
  struct engine_set allowed = {0};
  for (int core = 0; core < MAX_ENGINES; core++)
    if (CPU_ISSET(core, &mask)) set_add(&allowed, core);
  *usable = cores_within_quota(&allowed, "");
  return mcclSuccess;
}

mcclResult_t cores_set_affinity(pthread_t thread, const struct engine_set *cores) {
  cpu_set_t mask;
  CPU_ZERO(&mask);
  for_each_engine(core, cores) CPU_SET(core, &mask);
  errno = pthread_setaffinity_np(thread, sizeof mask, &mask);
  return errno ? error_from_errno("move a thread to its engine") : mcclSuccess;
}
