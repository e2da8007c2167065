/* Opens a channel to an endpoint: by its Unix socket if that is there, and otherwise by the first
 * of its addresses to prove the key. It lives on a loop. */
#ifndef MCCL_OOB_CONNECTOR_H
#define MCCL_OOB_CONNECTOR_H

#include "mccl/oob/channel.h"

/* Why there is no channel. Of several addresses' outcomes, the latest in this list counts. */
enum connector_outcome {
  CONNECTOR_SILENT, /* no address has answered */
  CONNECTOR_UNREACHABLE,
  CONNECTOR_ABSENT,   /* the host is there, and nothing listens */
  CONNECTOR_STRANGER, /* another program or another user listens */
  CONNECTOR_STALLED,  /* connected, but the handshake has not ended; never final */
  CONNECTOR_WRONG_KEY,
  CONNECTOR_NO_RESOURCES, /* on this side */
};

struct connector_failure {
  enum connector_outcome outcome;
  int code; /* an errno, or 0 */
};

struct connector_options {
  struct endpoint endpoint;
  struct secret key;
  struct port_range ports;
  bool patient; /* the listener may be yet to come, so only the last two outcomes are final */
  void *context;
  /* Runs once, from the loop, after the dial has freed itself. It gives an open channel away, or
   * has NULL and the failure. */
  void (*on_done)(void *context, struct channel *channel, struct connector_failure failure);
};

struct connector;

/* NULL without memory. */
struct connector *connector_start(struct loop *loop, const struct connector_options *options);
/* Accepts NULL. */
void connector_cancel(struct connector *dial);

/* What it has found so far. */
struct connector_failure connector_progress(const struct connector *dial);
/* The cause and the mend, as the end of a sentence. */
struct error_text connector_explain(struct connector_failure failure);

#endif
