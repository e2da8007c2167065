#include "transport/os/event_count.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "transport/os/clock.h"

uint32_t event_count_arm(struct event_count *events, enum sleeper_kind kind) {
  uint32_t word = atomic_fetch_or(&events->word, kind);
  atomic_thread_fence(memory_order_seq_cst);
  return word & ~(uint32_t)SLEEPER_BITS;
}

void event_count_end_poll(struct event_count *events) {
  atomic_fetch_and(&events->word, ~(uint32_t)SLEEPS_IN_POLL);
}

void event_count_wait(struct event_count *events, uint32_t count, uint64_t deadline_ns) {
  uint32_t word = events->word;
  if ((word & ~(uint32_t)SLEEPER_BITS) != count) return;
  struct timespec deadline = clock_timespec(deadline_ns);
  syscall(SYS_futex, &events->word, FUTEX_WAIT_BITSET, word,
          deadline_ns == NEVER_NS ? NULL : &deadline, NULL, FUTEX_BITSET_MATCH_ANY);
}

bool event_count_signal(struct event_count *events) {
  uint32_t word = atomic_load_explicit(&events->word, memory_order_relaxed);
  while (!atomic_compare_exchange_weak(&events->word, &word, (word | SLEEPER_BITS) + 1)) continue;
  if (word & SLEEPS_ON_FUTEX) syscall(SYS_futex, &events->word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
  return word & SLEEPS_IN_POLL;
}
