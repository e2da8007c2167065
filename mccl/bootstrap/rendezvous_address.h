/* Decides where the rendezvous server listens, and which key admits a rank. Any thread may call. */
#ifndef MCCL_BOOTSTRAP_RENDEZVOUS_ADDRESS_H
#define MCCL_BOOTSTRAP_RENDEZVOUS_ADDRESS_H

#include "mccl/base/settings.h"
#include "mccl/bootstrap/launcher.h"
#include "mccl/bootstrap/unique_id.h"

struct rendezvous_address {
  struct endpoint endpoint;
  struct secret key;
  /* The address comes from a launcher's variables. Rank 0 then starts a server there for each
   * communicator, so the others may have to wait for it. */
  bool recurring;
  /* These two matter only to the server. */
  bool everywhere;
  struct port_range ports;
};

/* Makes a random id, whose port is still to be filled in, and its rendezvous address. */
mcclResult_t rendezvous_address_new(struct rendezvous_address *rendezvous, struct unique_id *id,
                                    const struct settings *settings, bool one_machine,
                                    const union address *route);

mcclResult_t rendezvous_address_from_id(struct rendezvous_address *rendezvous,
                                        const struct unique_id *id,
                                        const struct settings *settings);

/* For rank 0 the addresses are those to listen on. It may block, to resolve MASTER_ADDR. */
mcclResult_t rendezvous_address_from_launch(struct rendezvous_address *rendezvous,
                                            const struct launch *launch,
                                            const struct settings *settings);

#endif
