#include "mccl/base/machine.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

struct machine machine_identify(void) {
  struct machine machine = {.boot_id = ""};
  FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
  if (!file || !fgets(machine.boot_id, sizeof machine.boot_id, file))
    gethostname(machine.boot_id, sizeof machine.boot_id - 1);
  if (file) fclose(file);
  struct stat status;
  if (stat("/proc/thread-self/ns/net", &status) == 0) machine.network_namespace = status.st_ino;
  return machine;
}
