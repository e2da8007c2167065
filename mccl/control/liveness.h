/* For how long nobody has heard from each process's host. It has no socket, clock or thread, and
 * one thread uses it. Here a rank is a process's number in its context.
 *
 * While all is well it sends nothing. A rank that suspects another starts numbered rounds, and goes
 * on until that one has been heard. In each round every rank vouches for itself and for the ranks
 * whose kernels answer it, and gossips the latest round in which each rank was heard. So silence is
 * measured for all ranks at once, and a rank that anyone can still reach is not silent.
 *
 * The same message spreads which ranks have gone. */
#ifndef MCCL_CONTROL_LIVENESS_H
#define MCCL_CONTROL_LIVENESS_H

#include "mccl/oob/messages.h"
#include "transport/os/clock.h"

#define LIVENESS_TICK_NS (250 * NS_PER_MS)
/* A rank that is alive can seem silent for less than this, while news of it is under way. */
#define LIVENESS_LEAST_TIMEOUT_NS (2 * NS_PER_S)

struct liveness;

/* NULL without memory. It is freed with free. */
struct liveness *liveness_new(int rank, int ranks);

void liveness_suspect(struct liveness *liveness, int rank);
/* This rank has just heard from that one's kernel. */
void liveness_vouch(struct liveness *liveness, int rank);
/* Call it once in LIVENESS_TICK_NS. */
void liveness_tick(struct liveness *liveness, uint64_t now_ns);
/* The message has an entry for each rank. The caller acts on those that are LIVENESS_GONE. */
void liveness_receive(struct liveness *liveness, const struct liveness_message *message,
                      uint64_t now_ns);
void liveness_note_gone(struct liveness *liveness, int rank);

/* Whether rounds are going on. */
bool liveness_is_active(const struct liveness *liveness);
bool liveness_is_suspect(const struct liveness *liveness, int rank);
/* This stands still while this process is suspended. It is 0 for a rank that has gone. */
uint64_t liveness_silence_ns(const struct liveness *liveness, int rank);
uint64_t liveness_longest_silence_ns(const struct liveness *liveness);
/* True once in each outage. */
bool liveness_claim_warning(struct liveness *liveness);

/* Whether the neighbours should be sent the message. */
bool liveness_has_news(const struct liveness *liveness);
void liveness_set_news(struct liveness *liveness, bool has_news);
/* Its entries stay valid until the next call. */
struct liveness_message liveness_current_message(struct liveness *liveness);

#endif
