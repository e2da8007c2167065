/* Opens a channel to an endpoint: through its Unix socket if that exists, and otherwise through the
 * first of its addresses at which the TLS handshake succeeds. It belongs to a loop. */
#ifndef MCCL_OOB_CONNECTOR_H
#define MCCL_OOB_CONNECTOR_H

#include "mccl/oob/channel.h"

/* Why connecting failed. If the addresses have different outcomes, the one furthest down this list
 * is reported. */
enum connector_outcome {
  CONNECTOR_SILENT, /* no address has answered */
  CONNECTOR_UNREACHABLE,
  CONNECTOR_ABSENT,        /* the host is there, and nothing listens */
  CONNECTOR_OTHER_PROGRAM, /* another job, program or user listens */
  CONNECTOR_STALLED,       /* connected, but the handshake has not ended; never final */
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
  struct job_id job;
  struct port_range ports;
  /* Keep trying after CONNECTOR_SILENT and CONNECTOR_UNREACHABLE. */
  bool wait_for_route;
  /* The listener may start later, so only a wrong key or a lack of resources ends the attempts. */
  bool wait_for_listener;
  /* This is one of several guesses. It starts a moment late, tries less often, and skips the Unix
   * socket if the endpoint has addresses. */
  bool speculative;
  /* Give up on a silent address soon, because the caller will try again. */
  bool is_brief;
  /* Connect even to a listener of release 0.1, which knows no jobs, if it has the same key. */
  bool accept_release_0_1;
  void *context;
  /* Runs once, from the loop, after the connector has freed itself. It passes ownership of an open
   * channel, or passes NULL and the failure. */
  void (*on_done)(void *context, struct channel *channel, struct connector_failure failure);
};

struct connector;

/* NULL without memory. */
struct connector *connector_start(struct loop *loop, const struct connector_options *options);
/* Accepts NULL. */
void connector_cancel(struct connector *connector);

/* Whether a kernel has accepted one of its attempts, and still answers. See channel_is_answered. */
bool connector_is_answered(struct connector *connector);
/* Why it has not connected so far. */
struct connector_failure connector_progress(const struct connector *connector);
/* The cause and how to fix it, as the end of an error message. */
struct error_text connector_explain(struct connector_failure failure);

#endif
