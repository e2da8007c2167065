/* Where the executor and the matcher get their links. */
#ifndef MCCL_EXEC_LINK_SOURCE_H
#define MCCL_EXEC_LINK_SOURCE_H

#include <stdatomic.h>

#include "transport/link.h"

struct link_source {
  /* Raises an mcclSystemError if it returns NULL. */
  struct link *(*open)(void *context, int peer, enum link_channel channel);
  void *context;
  /* A word that all ranks share, or NULL unless all links support zero-copy. A rank whose call ends
   * while peers may still read its buffers writes its rank plus one there. From then on no call may
   * succeed. */
  atomic_int *zero_copy_aborted;
};

#endif
