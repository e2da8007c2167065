/* A caller's mcclConfig_t, checked and copied, so that it can be used after the call. */
#ifndef MCCL_COMM_CONFIG_H
#define MCCL_COMM_CONFIG_H

#include <mccl.h>

struct config {
  char name[64];       /* empty if it has none */
  uint64_t timeout_ns; /* 0: as MCCL_TIMEOUT says */
  int (*interrupted)(void *context);
  void *interrupt_context;
};

/* `given` may be NULL. Then a child inherits from `parent`, unless that is NULL too. */
mcclResult_t config_read(struct config *config, const mcclConfig_t *given, mcclComm_t parent);

#endif
