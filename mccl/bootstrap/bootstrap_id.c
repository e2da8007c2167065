/* Unique ids, and the rendezvous servers that they stand for. */
#include "mccl/bootstrap/bootstrap_private.h"
#include "mccl/bootstrap/rendezvous_thread.h"
#include "transport/os/standard_streams.h"

mcclResult_t bootstrap_address_of_id(struct rendezvous_address *rendezvous,
                                     const mcclUniqueId *bytes, const struct settings *settings) {
  struct unique_id id;
  mcclResult_t result = unique_id_parse(&id, bytes);
  if (result == mcclSuccess) result = rendezvous_address_from_id(rendezvous, &id, settings);
  keys_wipe(&id, sizeof id);
  return result;
}

mcclResult_t bootstrap_make_id(mcclUniqueId *id, const struct id_options *options,
                               struct endpoint *server) {
  struct unique_id made;
  struct rendezvous_address rendezvous;
  bool taken;
  standard_streams_reserve();
  mcclResult_t result = rendezvous_address_new(&rendezvous, &made, options->settings,
                                               options->one_machine, options->route);
  rendezvous.old_ranks = options->old_ranks;
  if (result == mcclSuccess)
    result = rendezvous_thread_start(&rendezvous, options->timeout_ns, &taken);
  standard_streams_release();
  if (result == mcclSuccess) {
    made.endpoint.port = rendezvous.endpoint.port;
    unique_id_encode(&made, id);
    if (server) *server = rendezvous.endpoint;
  }
  keys_wipe(&made, sizeof made);
  keys_wipe(&rendezvous, sizeof rendezvous);
  return result;
}

void bootstrap_cancel_id(const mcclUniqueId *id) {
  struct error cause = error_capture(mcclInternalError);
  struct rendezvous_address rendezvous;
  if (bootstrap_address_of_id(&rendezvous, id, &(struct settings){0}) == mcclSuccess)
    rendezvous_thread_cancel(&rendezvous.endpoint);
  keys_wipe(&rendezvous, sizeof rendezvous);
  error_rethrow(&cause);
}
