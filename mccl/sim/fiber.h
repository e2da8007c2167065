/* A coroutine with a stack of its own. It lets each simulated rank make blocking calls, while all
 * ranks share one thread. The creator frees it. */
#ifndef MCCL_SIM_FIBER_H
#define MCCL_SIM_FIBER_H

#include <stdbool.h>

struct fiber;

/* `body` starts at the first fiber_resume. */
struct fiber *fiber_create(void (*body)(void *argument), void *argument);
void fiber_free(struct fiber *fiber);

/* Runs the fiber until it yields or ends. Returns false if it has ended. No fiber may call this. */
bool fiber_resume(struct fiber *fiber);
/* Returns from the fiber_resume that is running the caller. */
void fiber_yield(void);

#endif
