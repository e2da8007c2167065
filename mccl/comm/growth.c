#include "mccl/comm/growth.h"

#include "mccl/bootstrap/bootstrap.h"
#include "mccl/bootstrap/rendezvous_thread.h"

/* Needs the lock. */
static void withdraw(struct growth *growth, const struct error *why) {
  if (growth->id_state != ID_NONE) rendezvous_thread_fail(&growth->server, why);
  growth->id_state = ID_NONE;
}

/* Needs the lock. The settings are read anew, as the start-up that follows will read them. */
static mcclResult_t replace_id(struct growth *growth, int ranks, const union address *route,
                               uint64_t timeout_ns, mcclUniqueId *id) {
  static const struct error replaced = {
      .code = mcclRemoteError, .text = "the id is no longer valid: its maker has made a newer one"};
  struct settings settings;
  mcclResult_t result = settings_read(&settings);
  if (result != mcclSuccess) return result;
  withdraw(growth, &replaced);
  struct id_options options = {.settings = &settings,
                               .route = route->any.sa_family == AF_UNSPEC ? NULL : route,
                               .timeout_ns = timeout_ns,
                               .old_ranks = ranks};
  result = bootstrap_make_id(id, &options, &growth->server);
  if (result == mcclSuccess) growth->id_state = ID_UNUSED;
  return result;
}

mcclResult_t growth_make_id(struct growth *growth, int ranks, const union address *route,
                            uint64_t timeout_ns, mcclUniqueId *id) {
  pthread_mutex_lock(&growth->lock);
  mcclResult_t result =
      growth->id_state == ID_UNUSED && rendezvous_thread_runs(&growth->server)
          ? error_raise(mcclInvalidUsage,
                        "this communicator's previous id is still unused: pass it "
                        "to mcclCommGrow, or let it expire at the timeout")
          : replace_id(growth, ranks, route, timeout_ns, id);
  pthread_mutex_unlock(&growth->lock);
  return result;
}

void growth_withdraw_id(struct growth *growth, const struct error *why) {
  pthread_mutex_lock(&growth->lock);
  withdraw(growth, why);
  pthread_mutex_unlock(&growth->lock);
}

void growth_refuse_id(struct growth *growth) {
  pthread_mutex_lock(&growth->lock);
  if (growth->id_state == ID_UNUSED) growth->id_state = ID_REFUSED;
  pthread_mutex_unlock(&growth->lock);
}
