#include "tests/support/usage.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "tests/support/check.h"

long count_directory_entries(const char *path) {
  DIR *directory = opendir(path);
  CHECK(directory);
  long entries = 0;
  for (struct dirent *entry; (entry = readdir(directory));)
    entries += strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
  closedir(directory);
  return entries;
}

static long read_field(const char *path, const char *label) {
  FILE *file = fopen(path, "re");
  CHECK(file);
  long value = -1;
  for (char line[256]; value < 0 && fgets(line, sizeof line, file);)
    if (strncmp(line, label, strlen(label)) == 0) value = strtol(line + strlen(label), NULL, 10);
  fclose(file);
  CHECK(value >= 0);
  return value;
}

static double read_mib(const char *path, const char *label) {
  return (double)read_field(path, label) / 1024;
}

/* Without the one that reads the directory. */
long usage_descriptors(void) { return count_directory_entries("/proc/self/fd") - 1; }
long usage_threads(void) { return read_field("/proc/self/status", "Threads:"); }
double usage_cpu_seconds(void) { return (double)clock() / CLOCKS_PER_SEC; }
double usage_resident_mib(void) { return read_mib("/proc/self/status", "VmRSS:"); }
double usage_peak_resident_mib(void) { return read_mib("/proc/self/status", "VmHWM:"); }
double usage_proportional_mib(void) { return read_mib("/proc/self/smaps_rollup", "Pss:"); }
double usage_address_space_mib(void) { return read_mib("/proc/self/status", "VmSize:"); }

void usage_await_threads(long most) {
  for (int polls = 0; polls < 10000 && usage_threads() > most; polls++) sleep_seconds(0.001);
  CHECK_BELOW(usage_threads(), most + 1);
}
