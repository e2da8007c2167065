#include "mccl/bootstrap/slurm.h"

#include <string.h>

enum { FIRST_PORT = 20000, PORTS = 9000 };
/* Both are coprime to PORTS, and keep successive jobs and steps more than eight ports apart. */
enum { JOB_STRIDE = 1013, STEP_STRIDE = 11 };

static const unsigned long first_reserved_step = 0xfffffff0;

bool slurm_first_host(const char *list, char *host, size_t capacity) {
  size_t used = 0;
  while (*list && !strchr(", \t\r\n", *list)) {
    bool is_range = *list == '[';
    list += is_range;
    size_t size = is_range ? strspn(list, "0123456789") : strcspn(list, "[], \t\r\n");
    const char *end = is_range ? strchr(list, ']') : list + size;
    if (size == 0 || !end || used + size >= capacity) return false;
    memcpy(host + used, list, size);
    used += size;
    list = end + is_range;
  }
  host[used] = '\0';
  return used > 0;
}

int slurm_port(unsigned long job, unsigned long step) {
  return FIRST_PORT + (int)((job % PORTS * JOB_STRIDE + step % PORTS * STEP_STRIDE) % PORTS);
}

bool slurm_is_srun_step(unsigned long step) { return step < first_reserved_step; }
