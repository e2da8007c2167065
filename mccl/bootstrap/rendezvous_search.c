#include "mccl/bootstrap/rendezvous_search.h"

#include <stdlib.h>
#include <string.h>

struct rendezvous_search {
  void (*on_done)(void *, struct channel *, struct connector_failure);
  void *context;
  int count;
  struct candidate {
    struct rendezvous_search *search;
    struct connector *connector;
  } candidates[RENDEZVOUS_PORTS + 1]; /* the ports, and the local socket of release 0.1 */
};

void rendezvous_search_cancel(struct rendezvous_search *search) {
  if (!search) return;
  for (int i = 0; i < search->count; i++) connector_cancel(search->candidates[i].connector);
  free(search);
}

static void on_candidate_done(void *context, struct channel *channel,
                              struct connector_failure failure) {
  struct candidate *candidate = context;
  candidate->connector = NULL;
  struct rendezvous_search ended = *candidate->search;
  rendezvous_search_cancel(candidate->search);
  ended.on_done(ended.context, channel, failure);
}

static bool add_candidate(struct rendezvous_search *search, struct loop *loop,
                          struct connector_options *options) {
  struct candidate *candidate = &search->candidates[search->count++];
  options->context = candidate;
  *candidate = (struct candidate){search, connector_start(loop, options)};
  return candidate->connector != NULL;
}

static bool add_candidates(struct rendezvous_search *search, struct loop *loop,
                           const struct rendezvous_address *rendezvous,
                           struct connector_options *options) {
  if (rendezvous->is_own) options->endpoint.count = 0;
  options->accept_release_0_1 = true;
  bool added = add_candidate(search, loop, options);
  if (rendezvous->is_own) return added;

  options->speculative = true;
  options->accept_release_0_1 = false; /* it uses no later port */
  for (int i = 1; added && options->endpoint.count > 0 && i < rendezvous->port_count; i++) {
    options->endpoint.port++;
    added = add_candidate(search, loop, options);
  }
  if (!added || !rendezvous->has_release_0_1_name) return added;
  options->accept_release_0_1 = true;
  options->endpoint.count = 0;
  memcpy(options->endpoint.name, rendezvous->release_0_1_name, ENDPOINT_NAME_BYTES);
  /* Two jobs can share this name, as well as their ids. So give an id that no server of a later
   * release admits. */
  memcpy(options->job.bytes, rendezvous->release_0_1_name, sizeof options->job.bytes);
  return add_candidate(search, loop, options);
}

struct rendezvous_search *rendezvous_search_start(
    struct loop *loop, const struct rendezvous_address *rendezvous, struct port_range ports,
    void (*on_done)(void *, struct channel *, struct connector_failure), void *context) {
  struct rendezvous_search *search = malloc(sizeof *search);
  if (!search) return NULL;
  *search = (struct rendezvous_search){.on_done = on_done, .context = context};
  struct connector_options options = {.endpoint = rendezvous->endpoint,
                                      .key = rendezvous->key,
                                      .job = rendezvous->job,
                                      .ports = ports,
                                      .wait_for_route = true,
                                      .wait_for_listener = rendezvous->recurring,
                                      .on_done = on_candidate_done};
  bool started = add_candidates(search, loop, rendezvous, &options);
  keys_wipe(&options.key, sizeof options.key);
  if (started) return search;
  rendezvous_search_cancel(search);
  return NULL;
}

bool rendezvous_search_is_answered(const struct rendezvous_search *search) {
  return connector_is_answered(search->candidates[0].connector);
}

struct connector_failure rendezvous_search_progress(const struct rendezvous_search *search) {
  return connector_progress(search->candidates[0].connector);
}
