#include "mccl/oob/rank_names.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { MAX_LISTED_RANKS = 8 };

struct process_name process_name_own(void) {
  struct process_name process = {.pid = getpid()};
  gethostname(process.host, sizeof process.host - 1);
  return process;
}

bool process_name_equal(const struct process_name *a, const struct process_name *b) {
  return a->pid == b->pid && strcmp(a->host, b->host) == 0;
}

struct rank_text rank_name(int rank, const struct process_name *process) {
  struct rank_text out;
  snprintf(out.text, sizeof out.text, "rank %d (%s, pid %d)", rank, process->host, process->pid);
  return out;
}

struct rank_text rank_names(const struct rank_set *set) {
  int count = rank_set_count_below(set, MCCL_MAX_RANKS);
  struct rank_text out;
  int used = snprintf(out.text, sizeof out.text, count == 1 ? "rank" : "ranks");
  for (int rank = 0, listed = 0; rank < MCCL_MAX_RANKS && listed < MAX_LISTED_RANKS; rank++)
    if (rank_set_has(set, rank))
      used += snprintf(out.text + used, sizeof out.text - (size_t)used, "%s %d",
                       listed++ ? "," : "", rank);
  if (count > MAX_LISTED_RANKS)
    snprintf(out.text + used, sizeof out.text - (size_t)used, " and %d more",
             count - MAX_LISTED_RANKS);
  return out;
}
