/* How a rank's start-up fails, and what it then says of the server or the relay above it. */
#include <stdio.h>

#include "mccl/bootstrap/bootstrap_private.h"
#include "mccl/oob/rank_names.h"
#include "transport/os/clock.h"

void bootstrap_fail(struct bootstrap *bootstrap, mcclResult_t code) {
  if (bootstrap->failure.code == mcclSuccess) bootstrap->failure = error_capture(code);
  bootstrap->has_news = true;
}

mcclResult_t bootstrap_result(const struct bootstrap *bootstrap) {
  return bootstrap->failure.code == mcclSuccess ? mcclSuccess : error_rethrow(&bootstrap->failure);
}

void bootstrap_fail_with_children(struct bootstrap *bootstrap, mcclResult_t code) {
  bootstrap_fail(bootstrap, code);
  relay_send_down(bootstrap->relay,
                  &(struct message){MESSAGE_FAILURE, .failure = bootstrap->failure});
}

/* Names the process that runs the rendezvous server. */
static struct rank_text server_name(const struct bootstrap *bootstrap) {
  struct rank_text name = {"the process that made the unique id"};
  int rank = bootstrap->rendezvous.recurring ? 0 : bootstrap->welcome.server_rank;
  if (rank >= 0) snprintf(name.text, sizeof name.text, "rank %d", rank);
  return name;
}

/* Names the other end of the channel. */
static struct rank_text upstream_name(const struct bootstrap *bootstrap) {
  if (!bootstrap->has_moved) return server_name(bootstrap);
  struct rank_text name;
  snprintf(name.text, sizeof name.text, "rank %d", bootstrap->parent.rank);
  return name;
}

static const char *advice_for_absent_server(const struct rendezvous_address *rendezvous) {
  if (rendezvous->advice) return rendezvous->advice;
  if (rendezvous->recurring)
    return "see that rank 0 starts, with the same MASTER_ADDR, MASTER_PORT, MCCL_JOB_ID and "
           "launcher";
  if (rendezvous->endpoint.count == 0)
    return "the id has been used, or comes from a host with no network interface that is up";
  return "it has exited, or the id has expired or been used: an id makes one communicator";
}

mcclResult_t bootstrap_raise_unreachable(const struct bootstrap *bootstrap, mcclResult_t code,
                                         struct connector_failure failure) {
  const struct rendezvous_address *rendezvous = &bootstrap->rendezvous;
  const char *timed_out = code == mcclTimeout ? "start-up timed out: " : "";
  if (code == mcclTimeout && rendezvous->master.name[0] && rendezvous->endpoint.count == 0)
    return error_raise(code, "%s%s", timed_out, rendezvous->master.failure.text);
  bool absent = failure.outcome == CONNECTOR_ABSENT || failure.outcome == CONNECTOR_OTHER_PROGRAM;
  char later[sizeof " or the next -2147483648 ports"] = "";
  if (rendezvous->port_count > 1 && !rendezvous->is_own)
    snprintf(later, sizeof later, " or the next %d ports", rendezvous->port_count - 1);
  return error_raise(code, "%srank %d cannot join %s at %s%s: %s%s%s", timed_out,
                     bootstrap->options.rank, server_name(bootstrap).text,
                     endpoint_format(&rendezvous->endpoint).text, later,
                     connector_explain(failure).text, absent ? "; " : "",
                     absent ? advice_for_absent_server(rendezvous) : "");
}

mcclResult_t bootstrap_raise_no_answer(const struct bootstrap *bootstrap) {
  if (!bootstrap->has_moved)
    return error_raise(mcclTimeout, "start-up timed out: %s has stopped answering",
                       server_name(bootstrap).text);
  return error_raise(mcclTimeout,
                     "start-up timed out: %s has stopped answering, or no longer hears from %s",
                     upstream_name(bootstrap).text, server_name(bootstrap).text);
}

mcclResult_t bootstrap_raise_death(const struct bootstrap *bootstrap) {
  return error_raise(mcclRemoteError, "%s died or left during start-up",
                     upstream_name(bootstrap).text);
}

mcclResult_t bootstrap_raise_silence(const struct bootstrap *bootstrap) {
  const struct rendezvous_address *rendezvous = &bootstrap->rendezvous;
  struct endpoint upstream = bootstrap->has_moved ? bootstrap->parent.relay : rendezvous->endpoint;
  return error_raise(mcclRemoteError,
                     "the host of %s, at %s, has been silent for %g s; check the network and its "
                     "firewall, or raise MCCL_HOST_TIMEOUT",
                     upstream_name(bootstrap).text, endpoint_format(&upstream).text,
                     (double)rendezvous->host_timeout_ns / NS_PER_S);
}
