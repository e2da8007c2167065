/* What the files of a rank's side of start-up share. bootstrap.h says which thread may call. */
#ifndef MCCL_BOOTSTRAP_BOOTSTRAP_PRIVATE_H
#define MCCL_BOOTSTRAP_BOOTSTRAP_PRIVATE_H

#include "mccl/bootstrap/bootstrap.h"
#include "mccl/bootstrap/relay.h"
#include "mccl/bootstrap/rendezvous_search.h"
#include "mccl/oob/countdown.h"

struct bootstrap {
  struct bootstrap_options options; /* with rank and ranks filled in, and without the id */
  struct port_range ports;
  struct rendezvous_address rendezvous;
  struct hello hello;
  struct countdown join_limit;
  uint64_t next_hook_ns, resolved_ns;
  struct countdown silence_limit; /* of the server's host */
  bool interrupted;
  bool started_server, said_hello;

  struct loop *loop;
  struct rendezvous_search *search;
  struct channel *channel; /* to the server, or to the parent */
  struct relay *relay;     /* NULL in a small job */
  struct connector *move;  /* to the parent, until that answers */
  struct countdown move_limit;
  struct referral parent;
  bool has_moved;
  union address own_address, dialled_address;
  struct error failure; /* the first failure */
  bool replied;         /* the awaited reply has come */
  bool has_news;        /* since the turn began, there has been that reply or a failure */
  bool retry;
  bool joined;
  struct welcome welcome;
  uint8_t *all; /* where the rest of an all-gather goes; NULL between them */
  size_t missing_bytes;
};

/* ---- bootstrap_errors.c ---- */

/* Records this thread's error message, unless something failed before. */
void bootstrap_fail(struct bootstrap *bootstrap, mcclResult_t code);
/* For a failure that is the children's too, in the same words. */
void bootstrap_fail_with_children(struct bootstrap *bootstrap, mcclResult_t code);
/* Raises the first failure, if there has been one. */
mcclResult_t bootstrap_result(const struct bootstrap *bootstrap);

mcclResult_t bootstrap_raise_unreachable(const struct bootstrap *bootstrap, mcclResult_t code,
                                         struct connector_failure failure);
/* These three are about the other end of the channel. */
mcclResult_t bootstrap_raise_no_answer(const struct bootstrap *bootstrap);
mcclResult_t bootstrap_raise_death(const struct bootstrap *bootstrap);
mcclResult_t bootstrap_raise_silence(const struct bootstrap *bootstrap);

/* ---- upstream.c ---- */

/* Starts anew to look for the server, and says hello once it is found. */
void upstream_search(struct bootstrap *bootstrap);
/* `context` is the bootstrap. Without a channel, the message is dropped. */
void upstream_send(void *context, const struct message *message);
void upstream_cancel_move(struct bootstrap *bootstrap);
/* The same, and tells the server so. */
void upstream_stay(struct bootstrap *bootstrap);

/* ---- bootstrap_wait.c. The caller holds the fork guard. ---- */

/* Ends early only with a failure. */
mcclResult_t bootstrap_wait_for(struct bootstrap *bootstrap, uint64_t span_ns);
mcclResult_t bootstrap_await_reply(struct bootstrap *bootstrap, struct countdown *limit);

/* ---- bootstrap_id.c ---- */

mcclResult_t bootstrap_address_of_id(struct rendezvous_address *rendezvous,
                                     const mcclUniqueId *bytes, const struct settings *settings);

#endif
