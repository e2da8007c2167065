/* Which cores a process may use as engines. */
#ifndef ENGINES_CORES_H
#define ENGINES_CORES_H

#include <pthread.h>

#include "engines/engine_set.h"
#include "engines/fault.h"

/* The calling thread's affinity mask, cut down to its cgroup's quota. */
mcclResult_t cores_usable(struct engine_set *usable);

/* As many of `allowed` as the tightest quota pays for in full, and at least one. Processes under
 * one quota get the same cores, so they keep to it together. `root` comes before /proc and /sys. */
struct engine_set cores_within_quota(const struct engine_set *allowed, const char *root);

/* Lets a thread run only on `cores`. */
mcclResult_t cores_confine(pthread_t thread, const struct engine_set *cores);

#endif
