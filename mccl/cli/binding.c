#include "mccl/cli/binding.h"

#include <stdio.h>
#include <stdlib.h>

/* Returns the number with which one of a CPU's topology files begins. */
static int read_topology(int cpu, const char *name, int if_unknown) {
  char text[96];
  snprintf(text, sizeof text, "/sys/devices/system/cpu/cpu%d/topology/%s", cpu, name);
  FILE *file = fopen(text, "re");
  if (!file) return if_unknown;
  int number = fgets(text, sizeof text, file) ? (int)strtol(text, NULL, 10) : if_unknown;
  fclose(file);
  return number;
}

void binding_read(struct cpu_list *list) {
  cpu_set_t allowed;
  list->count = 0;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
    if (CPU_ISSET(cpu, &allowed))
      list->places[list->count++] =
          (struct cpu_place){read_topology(cpu, "physical_package_id", 0),
                             read_topology(cpu, "thread_siblings_list", cpu), cpu};
}

static int compare_places(const void *first, const void *second) {
  const struct cpu_place *a = first;
  const struct cpu_place *b = second;
  if (a->package != b->package) return a->package - b->package;
  return a->core != b->core ? a->core - b->core : a->cpu - b->cpu;
}

static bool begins_core(const struct cpu_list *list, int index) {
  return index == 0 || list->places[index].core != list->places[index - 1].core;
}

bool binding_share(struct cpu_list *list, int rank, int ranks, cpu_set_t *share) {
  if (list->count < ranks) return false;
  qsort(list->places, (size_t)list->count, sizeof *list->places, compare_places);
  int cores = 0;
  for (int i = 0; i < list->count; i++) cores += begins_core(list, i);
  bool by_core = cores >= ranks;
  int units = by_core ? cores : list->count;
  CPU_ZERO(share);
  for (int i = 0, unit = -1; i < list->count; i++) {
    unit += !by_core || begins_core(list, i);
    if (unit * ranks / units == rank) CPU_SET(list->places[i].cpu, share);
  }
  return true;
}

void binding_apply(struct cpu_list *list, int rank, int ranks) {
  cpu_set_t share;
  if (binding_share(list, rank, ranks, &share)) sched_setaffinity(0, sizeof share, &share);
}
