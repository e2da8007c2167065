/* The process's limits, and what happens to the library's objects when it forks or exits. Any
 * thread may call. */
#ifndef MCCL_BASE_PROCESS_H
#define MCCL_BASE_PROCESS_H

#include <mccl.h>
#include <stdbool.h>
#include <sys/queue.h>

#include "transport/os/clock.h"

/* How long a rank that leaves keeps resending what has not been acknowledged. */
#define LINGER_NS NS_PER_S

/* Of the priorities open to programs, this constructor runs first and this destructor last. */
#define FIRST_PRIORITY 101

/* A number that differs between this process and each process from which it was forked. */
unsigned process_generation(void);

bool process_has_generation(unsigned generation);
/* Raises an error unless the `thing` of that generation was made in this process. */
mcclResult_t process_check(unsigned generation, const char *thing);

/* `ulimit -n`, or 2^30 if that is less. */
int process_descriptor_limit(void);

/* Returns whether `ulimit -f` lets a file have this size, and sets errno if not. Writing past that
 * limit would kill the process with SIGXFSZ. */
bool process_allows_file_of(uint64_t bytes);

/* A function that runs if the process exits while the hook is listed, after the program's own exit
 * handlers and destructors. All hooks share one deadline for resending. A forked child starts with
 * an empty list. */
struct exit_hook {
  void (*run)(struct exit_hook *hook, uint64_t linger_until_ns);
  LIST_ENTRY(exit_hook) entry;
};

void process_add_exit_hook(struct exit_hook *hook);
void process_remove_exit_hook(struct exit_hook *hook);

#endif
