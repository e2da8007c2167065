#include "mccl/context/context.h"

#include <stdlib.h>
#include <string.h>

#include "mccl/base/error.h"

static void wake_for_inbox(void *argument) {
  struct context *context = argument;
  wait_set_notify(&context->wait_set);
  progress_thread_hand_over(&context->thread, NULL, URGENCY_HIGH);
}

static mcclResult_t start_parts(struct context *context, struct bootstrap *bootstrap,
                                const struct membership *membership) {
  const struct settings *settings = &context->settings;
  struct signalling *signalling = &context->signalling;
  /* The control plane comes first, because the network's address names its port. */
  struct control_handlers handlers = signalling_handlers(signalling);
  mcclResult_t result =
      control_start(bootstrap, membership, settings, &context->control, &handlers);
  signalling_use(signalling, context->control);
  if (result == mcclSuccess)
    result = transports_open(&context->transports, signalling, bootstrap, membership, settings);
  if (result == mcclSuccess) result = wait_set_init(&context->wait_set, &context->transports);
  if (result == mcclSuccess) result = progress_thread_start(&context->thread, &context->wait_set);
  if (result == mcclSuccess && context->transports.network)
    signalling_set_waker(signalling, 0, (struct network_waker){wake_for_inbox, context});
  /* Stripes come last, so that they take no port that some rank cannot do without. */
  if (result == mcclSuccess)
    result =
        stripe_set_open(&context->stripes, &context->wait_set, bootstrap, membership, settings);
  return result;
}

mcclResult_t context_start(struct context **out, struct bootstrap *bootstrap,
                           const struct membership *membership, const struct settings *settings) {
  struct context *context = calloc(1, sizeof *context);
  *out = NULL;
  if (!context) return error_no_memory();
  context->process = membership->rank;
  keys_expand(&context->public_id, sizeof context->public_id, &membership->secret,
              "mccl public name", NULL, 0);
  context->one_machine = membership->one_machine;
  context->route = membership->route;
  context->server_dialled = membership->server_dialled;
  context->server_address = membership->server_address;
  context->settings = *settings;
  context->references = context->users = 1;
  signalling_init(&context->signalling, membership);
  page_file_init(&context->pages);
  struct error outcome = error_capture(start_parts(context, bootstrap, membership));
  if (outcome.code == mcclSuccess) {
    *out = context;
    return mcclSuccess;
  }
  context_leave(context, 0);
  context_unref(context);
  return error_rethrow(&outcome);
}

bool context_enter(struct context *context) {
  int users = context->users;
  while (users > 0 && !atomic_compare_exchange_weak(&context->users, &users, users + 1)) continue;
  if (users > 0) context->references++;
  return users > 0;
}

void context_leave(struct context *context, uint64_t linger_until_ns) {
  if (--context->users > 0) return;
  if (!context->is_abandoned) {
    progress_thread_stop(&context->thread);
    stripe_set_stop(&context->stripes, linger_until_ns);
    transports_leave_network(&context->transports, linger_until_ns);
    stripe_set_close(&context->stripes);
  }
  signalling_use(&context->signalling, NULL);
  control_stop(context->control);
}

void context_unref(struct context *context) {
  if (--context->references > 0) return;
  page_file_free(&context->pages);
  wait_set_free(&context->wait_set);
  transports_close(&context->transports);
  signalling_free(&context->signalling);
  free(context);
}

bool context_suits(const struct context *context, const struct settings *settings) {
  const struct settings *own = &context->settings;
  return own->transport == settings->transport && own->shm_disabled == settings->shm_disabled &&
         own->ib_gid_index == settings->ib_gid_index && own->cipher == settings->cipher &&
         own->threads == settings->threads && own->window_bytes == settings->window_bytes &&
         memcmp(&own->verbs, &settings->verbs, sizeof own->verbs) == 0 &&
         memcmp(&own->ports, &settings->ports, sizeof own->ports) == 0 &&
         strcmp(own->socket_ifname, settings->socket_ifname) == 0 &&
         strcmp(own->ib_hca, settings->ib_hca) == 0 && strcmp(own->hostid, settings->hostid) == 0 &&
         strcmp(own->key_file, settings->key_file) == 0;
}

mcclResult_t context_make_offer(struct context *context, struct link_offer *offer) {
  uint64_t group_id = context->groups_opened++;
  *offer = (struct link_offer){.process = context->process, .group_id = (uint32_t)group_id};
  if (group_id > INT32_MAX)
    return error_raise(mcclSystemError,
                       "this rank has used up the 2^31 ids for communicators that are split from "
                       "one start-up: make the next parent with mcclCommInitRank");
  struct shm *shm = context->transports.shm;
  for (int stripe = 0; shm && stripe <= context->stripes.count; stripe++) {
    struct error_text reason;
    if ((offer->regions[stripe] = shm_reserve_region(shm, &reason))) continue;
    context_withdraw_offer(context, offer);
    return error_raise(mcclSystemError, "%s", reason.text);
  }
  return mcclSuccess;
}

void context_withdraw_offer(struct context *context, const struct link_offer *offer) {
  for (int stripe = 0; stripe < MAX_THREADS && offer->regions[stripe]; stripe++)
    shm_return_region(context->transports.shm, offer->regions[stripe]);
}

struct network_counters context_read_counters(struct context *context) {
  struct network_counters sum = network_read_counters(context->transports.network);
  for (int i = 0; i < context->stripes.count; i++) {
    struct stripe *stripe = context->stripes.stripes[i];
    fair_lock_acquire(&stripe->lock);
    struct network_counters counters = network_read_counters(stripe->network);
    fair_lock_release(&stripe->lock);
    sum.bytes_sent += counters.bytes_sent;
    sum.bytes_received += counters.bytes_received;
    sum.packets_sent += counters.packets_sent;
    sum.packets_received += counters.packets_received;
    sum.retransmissions += counters.retransmissions;
    sum.rejected += counters.rejected;
  }
  return sum;
}
