/* The bytes of an mcclUniqueId: "MCCL", a format version, the secret, the rendezvous server's port
 * and addresses, and zeros. Pure functions. */
#ifndef MCCL_BOOTSTRAP_UNIQUE_ID_H
#define MCCL_BOOTSTRAP_UNIQUE_ID_H

#include "crypto/keys.h"
#include "mccl/oob/endpoint.h"

struct unique_id {
  struct secret secret;
  struct endpoint endpoint; /* without its name */
};

void unique_id_encode(const struct unique_id *id, mcclUniqueId *bytes);
mcclResult_t unique_id_parse(struct unique_id *id, const mcclUniqueId *bytes);

#endif
