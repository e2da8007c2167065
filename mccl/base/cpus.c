#include "mccl/base/cpus.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

static bool read_line(const char *path, char *line, int size) {
  FILE *file = fopen(path, "re");
  if (!file) return false;
  bool found = fgets(line, size, file) != NULL;
  fclose(file);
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

static void read_unified_quota(struct cpus *cpus, const char *group) {
  char path[PATH_MAX + 64], limit[64], *period;
  snprintf(path, sizeof path, "/sys/fs/cgroup%s/cpu.max", group);
  if (!read_line(path, limit, sizeof limit)) return;
  long quota_us = strtol(limit, &period, 10);
  note_quota(cpus, whole_cores(quota_us, strtol(period, NULL, 10)), path);
}

static void read_legacy_quota(struct cpus *cpus, const char *group) {
  char path[PATH_MAX + 64], quota[32], period[32];
  snprintf(path, sizeof path, "/sys/fs/cgroup/cpu%s/cpu.cfs_period_us", group);
  if (!read_line(path, period, sizeof period)) return;
  snprintf(path, sizeof path, "/sys/fs/cgroup/cpu%s/cpu.cfs_quota_us", group);
  if (read_line(path, quota, sizeof quota))
    note_quota(cpus, whole_cores(strtol(quota, NULL, 10), strtol(period, NULL, 10)), path);
}

static bool lists_cpu(char *controllers) {
  for (const char *name; (name = strsep(&controllers, ","));)
    if (strcmp(name, "cpu") == 0) return true;
  return false;
}

/* Finds the tightest limit of this process's cgroups and those above them. Each line of the file is
 * NUMBER:CONTROLLERS:GROUP, where the unified hierarchy of cgroup v2 lists no controllers. */
static void read_quota(struct cpus *cpus) {
  FILE *file = fopen("/proc/self/cgroup", "re");
  if (!file) return;
  for (char line[PATH_MAX]; fgets(line, sizeof line, file);) {
    char *rest = line;
    strsep(&rest, ":");
    char *controllers = strsep(&rest, ":"), *group = strsep(&rest, "\n");
    if (!group) continue;
    bool is_unified = controllers[0] == '\0';
    if (!is_unified && !lists_cpu(controllers)) continue;
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
      *end = '\0';
      (is_unified ? read_unified_quota : read_legacy_quota)(cpus, group);
    }
  }
  fclose(file);
}

struct cpus cpus_read(void) {
  struct cpus cpus = {0};
  read_quota(&cpus);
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
    if (read_line(path, list, sizeof list)) cpus_add_list(set, list);
  }
}
