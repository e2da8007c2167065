/* The rules of trust: where ranks meet, and which key admits them. Any thread may call. */
#ifndef MCCL_BOOTSTRAP_RENDEZVOUS_ADDRESS_H
#define MCCL_BOOTSTRAP_RENDEZVOUS_ADDRESS_H

#include "mccl/base/settings.h"
#include "mccl/bootstrap/launcher.h"
#include "mccl/bootstrap/unique_id.h"

struct rendezvous_address {
  struct endpoint endpoint;
  struct secret key;
  /* A launcher's variables name it, so it opens when rank 0 comes, once for each communicator. */
  bool recurring;
  /* Only for the process that holds the meeting. */
  bool everywhere;
  struct port_range ports;
};

/* Draws an id, whose port is still to be filled in, and gives its venue. */
mcclResult_t rendezvous_address_invent(struct rendezvous_address *venue, struct unique_id *id,
                                       const struct settings *settings, bool one_machine);

mcclResult_t rendezvous_address_from_id(struct rendezvous_address *venue,
                                        const struct unique_id *id,
                                        const struct settings *settings);

/* For rank 0 the addresses are those to listen on. It may block, to resolve MASTER_ADDR. */
mcclResult_t rendezvous_address_from_launch(struct rendezvous_address *venue,
                                            const struct launch *launch,
                                            const struct settings *settings);

#endif
