/* Who is who: checks that ranks belong together, and names them in sentences. Any thread may call.
 */
#ifndef MCCL_BOOTSTRAP_ROLL_H
#define MCCL_BOOTSTRAP_ROLL_H

#include "mccl/bootstrap/messages.h"

struct roll_text {
  char text[128];
};

struct process_name roll_own_process(void);
bool roll_same_process(const struct process_name *a, const struct process_name *b);

/* "rank 2 (node7, pid 311)". */
struct roll_text roll_name(int rank, const struct process_name *process);
/* "rank 2", "ranks 2, 5", "ranks 2, 5, ... and 40 more". */
struct roll_text roll_list(const struct rank_set *set);

/* Raises an error unless a newcomer has our version, and agrees with `earlier`, which may be NULL,
 * on the number of ranks and the settings. */
mcclResult_t roll_check(const struct hello *newcomer, const struct hello *earlier);

#endif
