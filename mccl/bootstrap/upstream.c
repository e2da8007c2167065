/* A rank's connection to the rendezvous server, or to the relay to which the server refers it. */
#include <string.h>

#include "mccl/bootstrap/bootstrap_private.h"
#include "transport/os/clock.h"

/* A relay that takes longer to answer may be stopped, so the rank stays with the server. */
static const uint64_t move_limit_ns = 10 * NS_PER_S;

void upstream_send(void *context, const struct message *message) {
  struct bootstrap *bootstrap = context;
  if (bootstrap->channel) channel_send(bootstrap->channel, message);
}

static void on_flushed(void *context) { ((struct bootstrap *)context)->has_news = true; }

void upstream_cancel_move(struct bootstrap *bootstrap) {
  connector_cancel(bootstrap->move);
  bootstrap->move = NULL;
}

void upstream_stay(struct bootstrap *bootstrap) {
  upstream_cancel_move(bootstrap);
  upstream_send(bootstrap, &(struct message){.type = MESSAGE_STAYED});
}

static void use_channel(struct bootstrap *bootstrap, struct channel *channel);

/* The parent is told first, so that it or the server sees a death at any moment. */
static void on_parent_connected(void *context, struct channel *channel,
                                struct connector_failure failure) {
  (void)failure;
  struct bootstrap *bootstrap = context;
  bootstrap->move = NULL;
  if (!channel) {
    upstream_stay(bootstrap);
    return;
  }
  channel_send(channel, &(struct message){MESSAGE_PEER_HELLO, .rank = bootstrap->options.rank});
  upstream_send(bootstrap, &(struct message){.type = MESSAGE_MOVED});
  channel_close(bootstrap->channel);
  use_channel(bootstrap, channel);
  bootstrap->has_moved = true;
}

static void start_move(struct bootstrap *bootstrap, const struct referral *referral) {
  struct connector_options options =
      relay_connector_options(&bootstrap->rendezvous, &referral->relay, bootstrap->ports);
  options.context = bootstrap;
  options.on_done = on_parent_connected;
  bootstrap->parent = *referral;
  bootstrap->move_limit =
      countdown_start(earlier(move_limit_ns, countdown_left(&bootstrap->join_limit) / 2));
  bootstrap->move = connector_start(bootstrap->loop, &options);
  keys_wipe(&options.key, sizeof options.key);
  if (!bootstrap->move) upstream_stay(bootstrap);
}

static void take_result(struct bootstrap *bootstrap, struct payload piece) {
  memcpy(bootstrap->all, piece.bytes, piece.size);
  bootstrap->missing_bytes -= piece.size;
  bootstrap->replied = bootstrap->missing_bytes == 0;
  bootstrap->all = bootstrap->replied ? NULL : bootstrap->all + piece.size;
}

static void on_message(void *context, const struct message *message) {
  struct bootstrap *bootstrap = context;
  if (message->type == MESSAGE_REFERRAL && !bootstrap->joined && !bootstrap->move) {
    start_move(bootstrap, &message->referral);
    return;
  }
  upstream_cancel_move(bootstrap);
  relay_send_down(bootstrap->relay, message);
  if (message->type == MESSAGE_WELCOME && !bootstrap->joined) {
    bootstrap->welcome = message->welcome;
    bootstrap->joined = bootstrap->replied = true;
  } else if (message->type == MESSAGE_RETRY && !bootstrap->joined) {
    channel_close(bootstrap->channel);
    bootstrap->channel = NULL;
    bootstrap->retry = bootstrap->replied = true;
  } else if (message->type == MESSAGE_GATHER_RESULT && bootstrap->all &&
             message->payload.size <= bootstrap->missing_bytes) {
    take_result(bootstrap, message->payload);
  } else if (message->type == MESSAGE_FAILURE) {
    bootstrap_fail(bootstrap, error_rethrow(&message->failure));
  } else if (message->type == MESSAGE_GOODBYE) {
    /* This is recorded without being logged, because a goodbye often follows the last reply, and
     * start-up then succeeds. */
    static const struct error ended = {.code = mcclRemoteError,
                                       .text = "another rank ended start-up before this one"};
    if (bootstrap->failure.code == mcclSuccess) bootstrap->failure = ended;
  } else {
    bootstrap_fail(bootstrap, error_raise(mcclInternalError,
                                          "the rendezvous server sent an unexpected message"));
  }
  bootstrap->has_news |= bootstrap->replied || bootstrap->failure.code != mcclSuccess;
}

static void on_end(void *context, int why) {
  (void)why;
  struct bootstrap *bootstrap = context;
  bootstrap->channel = NULL;
  upstream_cancel_move(bootstrap);
  if (bootstrap->failure.code != mcclSuccess) return;
  bootstrap_fail_with_children(bootstrap, bootstrap_raise_death(bootstrap));
}

static void use_channel(struct bootstrap *bootstrap, struct channel *channel) {
  static const struct channel_handlers handlers = {.on_message = on_message, .on_end = on_end};
  bootstrap->channel = channel;
  channel_set_handlers(channel, &handlers, bootstrap);
}

static void open_relay(struct bootstrap *bootstrap) {
  struct relay_options options = {.rendezvous = &bootstrap->rendezvous,
                                  .address = bootstrap->own_address,
                                  .ports = bootstrap->ports,
                                  .context = bootstrap,
                                  .send_up = upstream_send,
                                  .on_flushed = on_flushed};
  relay_close(bootstrap->relay);
  bootstrap->relay = relay_open(bootstrap->loop, &options, &bootstrap->hello.relay);
  bootstrap->hello.can_relay = bootstrap->relay != NULL;
}

static void on_connected(void *context, struct channel *channel, struct connector_failure failure) {
  struct bootstrap *bootstrap = context;
  bootstrap->search = NULL;
  if (!channel) {
    mcclResult_t code = failure.outcome == CONNECTOR_WRONG_KEY      ? mcclInvalidUsage
                        : failure.outcome == CONNECTOR_NO_RESOURCES ? mcclSystemError
                                                                    : mcclRemoteError;
    bootstrap_fail(bootstrap, bootstrap_raise_unreachable(bootstrap, code, failure));
    return;
  }
  use_channel(bootstrap, channel);
  bootstrap->said_hello = true;
  bootstrap->own_address = *channel_own_address(channel);
  bootstrap->dialled_address = channel_peer_address(channel);
  if (bootstrap->options.ranks > MAX_RANKS_WITHOUT_RELAYS) open_relay(bootstrap);
  bootstrap->hello.remaining_ns = countdown_left(&bootstrap->join_limit);
  channel_send(channel, &(struct message){.type = MESSAGE_HELLO, .hello = bootstrap->hello});
}

void upstream_search(struct bootstrap *bootstrap) {
  rendezvous_search_cancel(bootstrap->search);
  bootstrap->search = rendezvous_search_start(bootstrap->loop, &bootstrap->rendezvous,
                                              bootstrap->ports, on_connected, bootstrap);
  if (!bootstrap->search) bootstrap_fail(bootstrap, error_no_memory());
}
