/* A caller's mcclConfig_t, checked and copied, so that it can be used after the call. */
#ifndef MCCL_COMM_CONFIG_H
#define MCCL_COMM_CONFIG_H

#include <mccl.h>
#include <stdbool.h>

enum { CONFIG_NAME_BYTES = 64 };

struct config {
  char name[CONFIG_NAME_BYTES]; /* empty if it has none */
  uint64_t timeout_ns;          /* 0: as MCCL_TIMEOUT says */
  int (*interrupted)(void *context);
  void *interrupt_context;
  bool bypasses_groups;
};

/* If `given` is NULL, `config` keeps what it holds: the defaults, or what a child inherits. */
mcclResult_t config_read(struct config *config, const mcclConfig_t *given);

#endif
