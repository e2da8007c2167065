#include "mccl/bootstrap/relay.h"

#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "mccl/oob/countdown.h"
#include "mccl/oob/listener.h"

struct child {
  LIST_ENTRY(child) link;
  struct relay *relay;
  struct channel *channel;
  int rank; /* -1 until it has said */
  struct countdown silence_limit;
};

struct relay {
  struct relay_options options;
  struct listener *listener;
  LIST_HEAD(, child) children;
  bool has_sent_last;
};

static const struct payload no_message = {.bytes = (const uint8_t *)""};

/* Each relay admits only the ranks that were referred to it. */
static struct job_id job_of(const struct endpoint *endpoint) {
  struct job_id job;
  _Static_assert(sizeof job.bytes <= sizeof endpoint->name, "the name fills the id");
  memcpy(job.bytes, endpoint->name, sizeof job.bytes);
  return job;
}

static void report(const struct child *child, enum child_event event, struct payload message) {
  const struct relay_options *options = &child->relay->options;
  if (child->rank < 0 || child->relay->has_sent_last) return;
  options->send_up(
      options->context,
      &(struct message){MESSAGE_FORWARDED, .forwarded = {child->rank, (int)event, message}});
}

static void on_message(void *context, const struct message *message) {
  struct child *child = context;
  const struct relay_options *options = &child->relay->options;
  if (child->rank < 0) {
    if (message->type == MESSAGE_PEER_HELLO) child->rank = message->rank;
  } else if (message->type == MESSAGE_FORWARDED) {
    options->send_up(options->context, message);
  } else {
    uint8_t bytes[MESSAGE_MAX_BYTES];
    report(child, CHILD_SENT, (struct payload){bytes, message_encode(message, bytes)});
  }
}

static void on_drained(void *context) {
  const struct relay_options *options = &((struct child *)context)->relay->options;
  options->on_flushed(options->context);
}

static void on_end(void *context, int why) {
  (void)why;
  struct child *child = context;
  report(child, CHILD_ENDED, no_message);
  LIST_REMOVE(child, link);
  on_drained(child);
  free(child);
}

static void on_channel(void *context, struct channel *channel) {
  static const struct channel_handlers handlers = {
      .on_message = on_message, .on_drained = on_drained, .on_end = on_end};
  struct relay *relay = context;
  struct child *child = channel_has_job(channel) ? malloc(sizeof *child) : NULL;
  if (!child) {
    channel_close(channel);
    return;
  }
  *child =
      (struct child){.relay = relay,
                     .channel = channel,
                     .rank = -1,
                     .silence_limit = countdown_start(relay->options.rendezvous->host_timeout_ns)};
  LIST_INSERT_HEAD(&relay->children, child, link);
  channel_set_handlers(channel, &handlers, child);
}

struct relay *relay_open(struct loop *loop, const struct relay_options *options,
                         struct endpoint *endpoint) {
  *endpoint = (struct endpoint){0};
  struct relay *relay =
      keys_random(endpoint->name, sizeof endpoint->name) ? malloc(sizeof *relay) : NULL;
  if (!relay) return NULL;
  *relay = (struct relay){.options = *options};
  if (options->address.any.sa_family != AF_UNSPEC) endpoint_add(endpoint, &options->address);
  struct listener_options listening = {.key = options->rendezvous->key,
                                       .job = job_of(endpoint),
                                       .ports = endpoint_spare_ports(options->ports),
                                       .tcp_is_optional = true,
                                       .context = relay,
                                       .on_channel = on_channel};
  bool taken;
  mcclResult_t result = listener_open(loop, endpoint, &listening, &relay->listener, &taken);
  keys_wipe(&listening.key, sizeof listening.key);
  if (endpoint->port == 0) endpoint->count = 0;
  if (result == mcclSuccess) return relay;
  free(relay);
  return NULL;
}

void relay_close(struct relay *relay) {
  if (!relay) return;
  listener_close(relay->listener);
  for (struct child *child = LIST_FIRST(&relay->children), *next; child; child = next) {
    next = LIST_NEXT(child, link);
    channel_close(child->channel);
    free(child);
  }
  free(relay);
}

struct connector_options relay_connector_options(const struct rendezvous_address *rendezvous,
                                                 const struct endpoint *endpoint,
                                                 struct port_range ports) {
  return (struct connector_options){.endpoint = *endpoint,
                                    .key = rendezvous->key,
                                    .job = job_of(endpoint),
                                    .ports = ports,
                                    .is_brief = true};
}

void relay_send_down(struct relay *relay, const struct message *message) {
  if (!relay || relay->has_sent_last) return;
  listener_close(relay->listener);
  relay->listener = NULL;
  relay->has_sent_last = message->type == MESSAGE_FAILURE || message->type == MESSAGE_GOODBYE;
  struct child *child;
  LIST_FOREACH(child, &relay->children, link) {
    channel_send(child->channel, message);
    if (relay->has_sent_last) channel_finish(child->channel);
  }
}

bool relay_is_flushed(const struct relay *relay) {
  if (!relay) return true;
  struct child *child;
  LIST_FOREACH(child, &relay->children, link) {
    if (relay->has_sent_last || channel_has_backlog(child->channel)) return false;
  }
  return true;
}

bool relay_has_children(const struct relay *relay) {
  return relay && !LIST_EMPTY(&relay->children);
}

void relay_check_hosts(struct relay *relay) {
  uint64_t timeout_ns = relay ? relay->options.rendezvous->host_timeout_ns : 0;
  if (!timeout_ns) return;
  struct child *child;
  LIST_FOREACH(child, &relay->children, link) {
    if (channel_is_answered(child->channel))
      child->silence_limit = countdown_start(timeout_ns);
    else if (countdown_left(&child->silence_limit) == 0)
      report(child, CHILD_SILENT, no_message);
  }
}
