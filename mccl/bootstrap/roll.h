/* Who is who: checks that ranks belong together, and names them in sentences. Any thread may call.
 */
#ifndef MCCL_BOOTSTRAP_ROLL_H
#define MCCL_BOOTSTRAP_ROLL_H

#include "mccl/bootstrap/messages.h"

struct roll_text {
  char text[128];
};

struct identity roll_own_identity(void);
bool roll_same_process(const struct identity *a, const struct identity *b);

/* "rank 2 (node7, pid 311)". */
struct roll_text roll_name(int rank, const struct identity *identity);
/* "rank 2", "ranks 2, 5", "ranks 2, 5, ... and 40 more". */
struct roll_text roll_list(const struct rank_set *set);

/* Raises an error unless a newcomer has our version, and agrees with `earlier`, which may be NULL,
 * on the number of ranks and the settings. */
mcclResult_t roll_check(const struct hello *newcomer, const struct hello *earlier);

#endif
