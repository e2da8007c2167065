/* Opens a channel to an endpoint: by its Unix socket if that is there, and otherwise by the first
 * of its addresses to prove the key. It lives on a loop. */
#ifndef MCCL_BOOTSTRAP_DIAL_H
#define MCCL_BOOTSTRAP_DIAL_H

#include "mccl/bootstrap/channel.h"

/* Why there is no channel. Of several addresses' outcomes, the latest in this list counts. */
enum dial_outcome {
  DIAL_SILENT, /* no address has answered */
  DIAL_UNREACHABLE,
  DIAL_ABSENT,   /* the host is there, and nothing listens */
  DIAL_STRANGER, /* another program or another user listens */
  DIAL_STALLED,  /* connected, but the handshake has not ended; never final */
  DIAL_WRONG_KEY,
  DIAL_NO_RESOURCES, /* on this side */
};

struct dial_failure {
  enum dial_outcome outcome;
  int code; /* an errno, or 0 */
};

struct dial_options {
  struct endpoint endpoint;
  struct secret key;
  struct port_range ports;
  bool patient; /* the listener may be yet to come, so only the last two outcomes are final */
  void *context;
  /* Runs once, from the loop, after the dial has freed itself. It gives an open channel away, or
   * has NULL and the failure. */
  void (*on_done)(void *context, struct channel *channel, struct dial_failure failure);
};

struct dial;

/* NULL without memory. */
struct dial *dial_start(struct loop *loop, const struct dial_options *options);
/* Accepts NULL. */
void dial_cancel(struct dial *dial);

/* What it has found so far. */
struct dial_failure dial_progress(const struct dial *dial);
/* The cause and the mend, as the end of a sentence. */
struct reason dial_explain(struct dial_failure failure);

#endif
