/* The errors with which the rendezvous server ends a start-up. Each names the ranks at fault,
 * and is raised on the calling thread. */
#ifndef MCCL_BOOTSTRAP_RENDEZVOUS_ERRORS_H
#define MCCL_BOOTSTRAP_RENDEZVOUS_ERRORS_H

#include "mccl/bootstrap/roster.h"
#include "mccl/oob/listener.h"

/* What may explain why ranks did not join. */
struct absence_clues {
  struct listener_counters refused;
  const char *advice; /* as in rendezvous_address */
  bool recurring;     /* likewise */
};

mcclResult_t rendezvous_raise_too_few_descriptors(int ranks, int needed);
mcclResult_t rendezvous_raise_unexpected_message(const struct roster *roster, int rank);
mcclResult_t rendezvous_raise_death(const struct roster *roster, int rank);
mcclResult_t rendezvous_raise_silence(const struct roster *roster, int rank, uint64_t silence_ns);
/* These two are for a timeout, with all ranks joined and with some missing. */
mcclResult_t rendezvous_raise_stall(const struct roster *roster, uint64_t waited_ns);
mcclResult_t rendezvous_raise_absence(const struct roster *roster, uint64_t waited_ns,
                                      struct absence_clues clues);

#endif
