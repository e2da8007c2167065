#include "mccl/base/cpus.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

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

/* A cgroup's path depends on the namespace from which it is seen, but its files' inodes do not. */
static void note_quota(struct cpus *cpus, int cores, const char *path) {
  struct stat file;
  if (cores == 0 || (cpus->quota > 0 && cores >= cpus->quota) || stat(path, &file) != 0) return;
  cpus->quota = cores;
  cpus->quota_group = file.st_ino;
}

/* Finds the tightest limit of this process's cgroup and those above it. */
static void read_unified_quota(struct cpus *cpus) {
  char line[PATH_MAX];
  if (!read_line("/proc/self/cgroup", "0::", line, sizeof line)) return;
  char *group = line + strlen("0::");

  for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
    *end = '\0';
    char path[PATH_MAX + 32];
    char limit[64];
    snprintf(path, sizeof path, "/sys/fs/cgroup%s/cpu.max", group);
    if (!read_line(path, "", limit, sizeof limit)) continue;
    char *period;
    long quota_us = strtol(limit, &period, 10);
    note_quota(cpus, whole_cores(quota_us, strtol(period, NULL, 10)), path);
  }
}

static void read_legacy_quota(struct cpus *cpus) {
  static const char path[] = "/sys/fs/cgroup/cpu/cpu.cfs_quota_us";
  char quota[32];
  char period[32];
  if (read_line(path, "", quota, sizeof quota) &&
      read_line("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "", period, sizeof period))
    note_quota(cpus, whole_cores(strtol(quota, NULL, 10), strtol(period, NULL, 10)), path);
}

struct cpus cpus_read(void) {
  struct cpus cpus = {0};
  read_unified_quota(&cpus);
  read_legacy_quota(&cpus);
  /* This fails if the machine has more processors than the set holds, or a filter denies it. */
  if (sched_getaffinity(0, sizeof cpus.allowed, &cpus.allowed) != 0)
    memset(&cpus.allowed, 0xff, sizeof cpus.allowed);
  return cpus;
}

void cpu_demand_add(struct cpu_demand *demand, const struct cpus *own, const struct cpus *rank) {
  CPU_OR(&demand->allowed, &demand->allowed, &rank->allowed);
  demand->ranks++;
  demand->ranks_in_quota += rank->quota_group == own->quota_group;
  cpu_set_t both;
  CPU_AND(&both, &own->allowed, &rank->allowed);
  demand->ranks_on_own_cores += CPU_COUNT(&both) > 0;
}

bool cpu_demand_is_excessive(const struct cpu_demand *demand, const struct cpus *own) {
  return demand->ranks > CPU_COUNT(&demand->allowed) ||
         (own->quota > 0 && demand->ranks_in_quota > own->quota);
}

int cpu_demand_share(const struct cpu_demand *demand, const struct cpus *own) {
  int cores = CPU_COUNT(&own->allowed) / MAX(demand->ranks_on_own_cores, 1);
  if (own->quota > 0) cores = MIN(cores, own->quota / MAX(demand->ranks_in_quota, 1));
  return MAX(cores, 1);
}

void cpus_add_list(cpu_set_t *set, const char *list) {
  for (char *end; *list >= '0' && *list <= '9'; list = end + (*end == ',')) {
    unsigned long first = strtoul(list, &end, 10);
    unsigned long last = *end == '-' ? strtoul(end + 1, &end, 10) : first;
    for (unsigned long cpu = first; cpu <= last && cpu < CPU_SETSIZE; cpu++) CPU_SET(cpu, set);
  }
}

void cpus_add_near_device(cpu_set_t *set, const char *device) {
  static const char *const classes[] = {"net", "infiniband"};
  for (size_t i = 0; i < sizeof classes / sizeof *classes; i++) {
    char path[PATH_MAX], list[4096];
    snprintf(path, sizeof path, "/sys/class/%s/%s/device/local_cpulist", classes[i], device);
    if (read_line(path, "", list, sizeof list)) cpus_add_list(set, list);
  }
}
