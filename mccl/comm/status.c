#include "mccl/comm/status.h"

void status_publish(const struct watchdog *watchdog, bool lists_paths) {
  struct progress *progress = watchdog->progress;
  struct status_snapshot snapshot = {0};
  struct network_counters counters;
  struct path_list paths;
  if (progress->links->network) {
    counters = context_read_counters(progress->context);
    snapshot.network = &counters;
    if (lists_paths) {
      paths = links_list_paths(progress->links);
      snapshot.paths = &paths;
    }
    if (counters.fallbacks != progress->recorder->page->network.fallbacks)
      recorder_set_peers(progress->recorder, links_count_peers(progress->links));
  }
  const struct operation *operation = TAILQ_FIRST(&progress->collectives);
  if (!operation || !progress->running || operation->stall.for_ns == 0)
    operation = TAILQ_FIRST(&progress->transfers);
  if (health_has_failed(progress->health)) {
    snapshot.failure = progress->health->closed ? NULL : &progress->health->failure;
  } else if (operation && operation->stall.for_ns > 0) {
    operation_record(operation, &snapshot.stalled);
    snapshot.waits_for = watchdog_awaited_rank(watchdog, operation);
    snapshot.waiting_since_ns = watchdog->checked_ns - operation->stall.for_ns;
  }
  recorder_publish(progress->recorder, &snapshot);
}
