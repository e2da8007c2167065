#include "mccl/context/stripe_set.h"

#include <stdlib.h>
#include <sys/param.h>

#include "mccl/base/cpus.h"
#include "mccl/base/error.h"

/* The stripes may use the cores near the network card, if there are enough of those. Otherwise the
 * set is empty, and they keep the process's cores. */
static cpu_set_t choose_cores(const struct transports *transports) {
  cpu_set_t near, allowed = cpus_read().allowed;
  CPU_ZERO(&near);
  if (transports->network) cpus_add_near_device(&near, network_device(transports->network));
  CPU_AND(&near, &near, &allowed);
  if (CPU_COUNT(&near) < transports->threads) CPU_ZERO(&near);
  return near;
}

static mcclResult_t open_one(struct stripe_set *set, struct wait_set *wait_set,
                             const struct membership *membership, const struct settings *settings) {
  const struct transports *transports = wait_set->transports;
  struct network_options options =
      transports_network_options(transports, membership, settings, set->count + 1);
  mcclResult_t result =
      stripe_open(&set->stripes[set->count], wait_set, transports->network ? &options : NULL);
  set->count += result == mcclSuccess;
  return result;
}

/* Keeps only as many stripes as every process has opened. */
static mcclResult_t agree_on_count(struct stripe_set *set, struct bootstrap *bootstrap,
                                   int processes) {
  int32_t own = set->count;
  int32_t *counts = calloc((size_t)processes, sizeof *counts);
  if (!counts) return error_no_memory();
  mcclResult_t result = bootstrap_all_gather(bootstrap, &own, counts, sizeof own);
  for (int process = 0; process < processes && result == mcclSuccess; process++)
    while (set->count > MAX(counts[process], 0)) stripe_free(set->stripes[--set->count]);
  free(counts);
  return result;
}

mcclResult_t stripe_set_open(struct stripe_set *set, struct wait_set *wait_set,
                             struct bootstrap *bootstrap, const struct membership *membership,
                             const struct settings *settings) {
  const struct transports *transports = wait_set->transports;
  if (transports->threads == 1) return mcclSuccess;
  mcclResult_t result = mcclSuccess;
  while (result == mcclSuccess && set->count < transports->threads - 1)
    result = open_one(set, wait_set, membership, settings);
  if (result != mcclSuccess && settings->threads > 0)
    return error_raise(result, "MCCL_THREADS is %d, and each thread needs ports of its own: %s",
                       settings->threads, error_message());
  result = agree_on_count(set, bootstrap, membership->ranks);

  cpu_set_t cores = choose_cores(transports);
  for (int i = 0; i < set->count && result == mcclSuccess; i++) {
    struct stripe *stripe = set->stripes[i];
    if (stripe->network)
      result = transports_join(stripe->network, &stripe->address, bootstrap, membership);
    if (result == mcclSuccess) result = stripe_start(stripe, &cores);
  }
  return result;
}

void stripe_set_stop(struct stripe_set *set, uint64_t linger_until_ns) {
  for (int i = 0; i < set->count; i++) stripe_stop(set->stripes[i], linger_until_ns);
}

void stripe_set_close(struct stripe_set *set) {
  while (set->count > 0) stripe_free(set->stripes[--set->count]);
}
