/* Links over one host's shared memory: single-writer rings in a sealed memfd.
 *
 * The host's first member makes the segment and passes it to the others' doorbells, which are
 * abstract Unix sockets, so nothing has a name in a file system or outlives the job. One thread at
 * a time may use a member and its links. */
#ifndef TRANSPORT_SHM_SHM_H
#define TRANSPORT_SHM_SHM_H

#include <stdatomic.h>

#include "transport/link.h"
#include "transport/os/error_text.h"
#include "transport/shm/doorbell.h"

/* The same on all members, but for `member`. */
struct shm_options {
  int member, members;
  const struct doorbell_name *doorbells; /* by member; copied */
  struct link_capacity capacity[CHANNEL_COUNT];
};

struct shm;

/* A descriptor for an empty segment, or -1 with a reason. It has no size until it is entered.
 * Close it with fork_guard_close. */
int shm_make_segment(struct error_text *reason);

/* Takes both descriptors, also when it fails and returns NULL. */
struct shm *shm_enter(int segment, int doorbell, const struct shm_options *options,
                      struct error_text *reason);
/* Frees the links too. Peers can still read what was committed. */
void shm_leave(struct shm *shm);

/* The link to another member, whose memory is allocated on first use. NULL with a reason. */
struct link *shm_link(struct shm *shm, int member, enum link_channel channel,
                      struct error_text *reason);

/* A word that all members share, for one that takes back what it has lent before it is repaid. */
atomic_int *shm_zero_copy_aborted(struct shm *shm);

/* Whether another member was on this thread's core when it last asked. Makes no system call. */
bool shm_shares_core(struct shm *shm);

/* Asks the peers to make the doorbell readable at their next commit or release. Look at the links
 * once more before sleeping on it.
 *
 * Returns true if the request is new. A peer spends no fence on it, and can miss one that is made
 * at the same instant, so keep that sleep short: by its end the peer's message can be seen. */
bool shm_arm(struct shm *shm);
int shm_doorbell(const struct shm *shm);

#endif
