/* Where the executor and the matcher get their links. */
#ifndef MCCL_LINK_SOURCE_H
#define MCCL_LINK_SOURCE_H

#include "transport/link.h"

struct link_source {
  /* Raises an mcclSystemError if it returns NULL. */
  struct link *(*open)(void *context, int peer, enum link_channel channel);
  void *context;
};

#endif
