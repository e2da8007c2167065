/* The rules of trust: where ranks meet, and which key admits them. Any thread may call. */
#ifndef MCCL_BOOTSTRAP_VENUE_H
#define MCCL_BOOTSTRAP_VENUE_H

#include "mccl/bootstrap/launcher.h"
#include "mccl/bootstrap/unique_id.h"
#include "mccl/settings.h"

struct venue {
  struct endpoint endpoint;
  struct secret key;
  /* A launcher's variables name it, so it opens when rank 0 comes, once for each communicator. */
  bool recurring;
  /* Only for the process that holds the meeting. */
  bool everywhere;
  struct port_range ports;
};

/* Draws an id, whose port is still to be filled in, and gives its venue. */
mcclResult_t venue_invent(struct venue *venue, struct unique_id *id,
                          const struct settings *settings, bool one_machine);

mcclResult_t venue_from_id(struct venue *venue, const struct unique_id *id,
                           const struct settings *settings);

/* For rank 0 the addresses are those to listen on. It may block, to resolve MASTER_ADDR. */
mcclResult_t venue_from_launch(struct venue *venue, const struct launch *launch,
                               const struct settings *settings);

#endif
