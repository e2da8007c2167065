/* Short forms of calls, and functions for streams, threads and hooks, that several tests use. */
#ifndef TESTS_SUPPORT_CALLS_H
#define TESTS_SUPPORT_CALLS_H

#include <stdatomic.h>

#include "tests/support/check.h"

static inline mcclStream_t create_stream(void) {
  mcclStream_t stream;
  OK(mcclStreamCreate(&stream));
  return stream;
}

static inline void set_flag(void *flag) { *(atomic_bool *)flag = true; }

static inline void await_flag(void *flag) {
  while (!*(atomic_bool *)flag) sleep_seconds(0.001);
}

static inline int note_sleep(void *asleep) {
  set_flag(asleep);
  return 0;
}

/* Sets the flag whenever a thread sleeps in a call, so that another thread can wait for that. */
static inline mcclConfig_t config_that_notes_sleep(atomic_bool *asleep) {
  mcclConfig_t config = MCCL_CONFIG_INITIALIZER;
  config.interrupted = note_sleep;
  config.interruptContext = asleep;
  return config;
}

static inline void *revoke_soon(void *comm) {
  sleep_seconds(0.005);
  OK(mcclCommRevoke(comm, MCCL_REVOKE_DEFAULT));
  return NULL;
}

#endif
