/* Gathers what a communicator's status page shows besides its calls: the network's counters and
 * paths, its failure, and the operation that stands still. */
#ifndef MCCL_COMM_STATUS_H
#define MCCL_COMM_STATUS_H

#include "mccl/comm/watchdog.h"

/* Brings the page up to date, with stalls as of the watchdog's latest check. Without `lists_paths`,
 * the paths stay as they were. Any thread that holds the communicator's lock may call. */
void status_publish(const struct watchdog *watchdog, bool lists_paths);

#endif
