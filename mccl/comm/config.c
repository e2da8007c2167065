#include "mccl/comm/config.h"

#include <stdio.h>

#include "mccl/base/arguments.h"

mcclResult_t config_read(struct config *config, const mcclConfig_t *given) {
  if (!given) return mcclSuccess;
  *config = (struct config){0};
  if (given->size < BYTES_THROUGH(mcclConfig_t, netName) || given->magic != MCCL_CONFIG_MAGIC)
    return error_raise(mcclInvalidArgument, "config must start as MCCL_CONFIG_INITIALIZER");
  if (given->commName) snprintf(config->name, sizeof config->name, "%s", given->commName);
  config->interrupted = given->interrupted;
  config->interrupt_context = given->interruptContext;
  config->bypasses_groups = given->size >= BYTES_THROUGH(mcclConfig_t, collectivesBypassGroups) &&
                            given->collectivesBypassGroups;
  return check_seconds("timeoutSeconds", given->timeoutSeconds, &config->timeout_ns);
}
