/* Names ranks and processes in error messages. Any thread may call. */
#ifndef MCCL_OOB_RANK_NAMES_H
#define MCCL_OOB_RANK_NAMES_H

#include "mccl/oob/messages.h"

struct rank_text {
  char text[128];
};

struct process_name process_name_own(void);
bool process_name_equal(const struct process_name *a, const struct process_name *b);

/* "rank 2 (node7, pid 311)". */
struct rank_text rank_name(int rank, const struct process_name *process);
/* "rank 2", "ranks 2, 5", "ranks 2, 5, ... and 40 more". */
struct rank_text rank_names(const struct rank_set *set);

#endif
