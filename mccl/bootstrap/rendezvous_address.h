/* Decides where the rendezvous server listens, and which key and job admit a rank. Any thread may
 * call. */
#ifndef MCCL_BOOTSTRAP_RENDEZVOUS_ADDRESS_H
#define MCCL_BOOTSTRAP_RENDEZVOUS_ADDRESS_H

#include "crypto/handshake.h"
#include "mccl/base/settings.h"
#include "mccl/bootstrap/launcher.h"
#include "mccl/bootstrap/master_address.h"
#include "mccl/bootstrap/unique_id.h"

enum { RENDEZVOUS_PORTS = 8 };

struct rendezvous_address {
  struct endpoint endpoint;
  struct secret key;
  struct job_id job;
  uint64_t host_timeout_ns; /* from MCCL_HOST_TIMEOUT, or 0 */
  /* These three matter only to the server. */
  bool everywhere;
  struct port_range ports;
  int old_ranks; /* as in struct id_options */

  /* The address comes from a launcher's variables. Rank 0 then starts a server there for each
   * communicator, so the others may have to wait for it. The rest is zero otherwise. */
  bool recurring;
  bool is_own;          /* this is rank 0, and the addresses are those to listen on */
  int port_count;       /* the server takes the first free one of so many, from the endpoint's on */
  bool tcp_is_optional; /* all ranks may be local, so the server starts even without a port */
  struct master_address master; /* its name is empty unless the ranks connect to it */
  /* Where ranks of release 0.1 would meet on this host, so that both sides can name the release. */
  bool has_release_0_1_name;
  uint8_t release_0_1_name[ENDPOINT_NAME_BYTES];

  /* The likeliest reason if ranks do not find each other, as the end of an error message, or NULL.
   * With `probably_alone`, rank 0 waits only briefly for a second rank. */
  const char *advice;
  bool probably_alone;
};

/* Makes a random id, whose port is still to be filled in, and its rendezvous address. `route` is as
 * for bootstrap_make_id. */
mcclResult_t rendezvous_address_new(struct rendezvous_address *rendezvous, struct unique_id *id,
                                    const struct settings *settings, bool one_machine,
                                    const union address *route);

mcclResult_t rendezvous_address_from_id(struct rendezvous_address *rendezvous,
                                        const struct unique_id *id,
                                        const struct settings *settings);

/* It may block, to resolve MASTER_ADDR. A name that does not resolve yet leaves the endpoint
 * without addresses. */
mcclResult_t rendezvous_address_from_launch(struct rendezvous_address *rendezvous,
                                            const struct launch *launch,
                                            const struct settings *settings);

#endif
