/* Times are nanoseconds on CLOCK_MONOTONIC, which the processes of a host share. */
#ifndef ENGINES_CLOCK_H
#define ENGINES_CLOCK_H

#include <errno.h>
#include <stdint.h>
#include <time.h>

#define MICROSECOND INT64_C(1000)
#define MILLISECOND INT64_C(1000000)
#define SECOND INT64_C(1000000000)

static inline int64_t clock_now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * SECOND + now.tv_nsec;
}

static inline struct timespec clock_timespec(int64_t ns) {
  return (struct timespec){.tv_sec = ns / SECOND, .tv_nsec = ns % SECOND};
}

static inline void clock_sleep_until(int64_t ns) {
  struct timespec until = clock_timespec(ns);
  while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == EINTR) continue;
}

#endif
