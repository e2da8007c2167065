/* What the calling process holds and has used. */
#ifndef TESTS_SUPPORT_USAGE_H
#define TESTS_SUPPORT_USAGE_H

#include <stdbool.h>

#if defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define CLANG_SANITIZES
#endif
#endif

/* Sanitizers hold freed memory back, and multiply the cost of everything. */
#if defined(CLANG_SANITIZES) || defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED true
#else
#define SANITIZED false
#endif

enum { LIBUV_DESCRIPTORS = 2 }; /* which it keeps for the life of the process */

long usage_descriptors(void);
long usage_threads(void);
/* Waits until there are no more threads than this, or fails. A thread still counts for a moment
 * after it has been joined, and a rendezvous server ends by itself, some time after its last
 * answer. */
void usage_await_threads(long most);
/* Of all threads, in the kernel too. */
double usage_cpu_seconds(void);
/* Memory in use now, and at its peak. Shared pages count in full once touched. */
double usage_resident_mib(void);
double usage_peak_resident_mib(void);
/* Memory in use now, with each shared page divided among the processes that use it. */
double usage_proportional_mib(void);
/* All that is mapped, touched or not, which is what `ulimit -v` limits. */
double usage_address_space_mib(void);

long count_directory_entries(const char *path);

#endif
