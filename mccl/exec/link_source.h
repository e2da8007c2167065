/* Where the executor and the matcher get their links. */
#ifndef MCCL_EXEC_LINK_SOURCE_H
#define MCCL_EXEC_LINK_SOURCE_H

#include <stdatomic.h>

#include "transport/link.h"

struct link_source {
  /* Raises an mcclSystemError if it returns NULL. */
  struct link *(*open)(void *context, int peer, enum link_channel channel);
  void *context;
  /* Set if all links can lend: a word that all ranks share. A rank that leaves a call with loans
   * open writes its number there, plus one, and from then on no call may succeed. */
  atomic_int *zero_copy_aborted;
};

#endif
