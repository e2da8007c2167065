/* Which cores a process may use as engines. */
#ifndef ENGINES_CORES_H
#define ENGINES_CORES_H

#include <pthread.h>

#include "engines/engine_set.h"
#include "engines/error.h"

/* The calling thread's affinity mask, reduced to its cgroup's quota. */
mcclResult_t cores_usable(struct engine_set *usable);

/* Returns as many of the `allowed` cores as the tightest CPU quota covers in full, and at least
 * one. Processes under one quota get the same cores, so together they stay within it. `root` is a
 * prefix for /proc and /sys, which tests use. */
struct engine_set cores_within_quota(const struct engine_set *allowed, const char *root);

/* Lets a thread run only on `cores`. */
mcclResult_t cores_set_affinity(pthread_t thread, const struct engine_set *cores);

#endif
