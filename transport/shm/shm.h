/* The transport over one host's shared memory: single-writer rings in a sealed memfd.
 *
 * Its members are the processes of a context on the host. The first makes the segment and passes it
 * to the others' doorbells, which are abstract Unix sockets, so nothing has a name in a file system
 * or outlives the job. Any thread may call, but only one at a time may use a link group.
 *
 * The transport's `poll` and `prepare_sleep` only give back memory that has fallen idle, and name
 * no descriptor. To sleep until a message comes, use shm_events. */
#ifndef TRANSPORT_SHM_SHM_H
#define TRANSPORT_SHM_SHM_H

#include <stdatomic.h>

#include "transport/os/event_count.h"
#include "transport/shm/doorbell.h"
#include "transport/transport.h"

/* All members pass the same options, except for `member`. That is `process` in struct link_peer. */
struct shm_options {
  int member, members;
  const struct doorbell_name *doorbells; /* by member; copied */
};

struct shm;

/* Returns the descriptor of an empty segment. On failure, returns -1 and sets `reason`. Close it
 * with fork_guard_close. */
int shm_make_segment(struct error_text *reason);

/* Takes ownership of both descriptors, even when it fails and returns NULL. */
struct shm *shm_enter(int segment, int doorbell, const struct shm_options *options,
                      struct error_text *reason);
/* Its `close` frees `shm`. Peers can still read what was committed. */
struct transport *shm_transport(struct shm *shm);

/* Returns the `region` for one link group of any size. It takes no memory until it is opened, so a
 * process can reserve one before it knows whether it will be needed. On failure, returns 0 and sets
 * `reason`.
 *
 * Once one member opens the group, all must call open_group. The region and all memory of the group
 * come back when each of them has closed it, has failed to open it, or has died with it open. */
uint64_t shm_reserve_region(struct shm *shm, struct error_text *reason);
/* Returns a region that no member has opened or will open. */
void shm_return_region(struct shm *shm, uint64_t region);

/* Returns a flag that the members of one group share. A zero-copy sender sets it if its call fails
 * before the peer has read its buffer, since its program may then reuse that buffer. */
atomic_int *shm_zero_copy_aborted(struct link_group *group);

/* Returns whether another member was on this thread's core when that member last called this. It
 * makes no system call. */
bool shm_shares_core(struct shm *shm);

/* Returns the event count that peers notify when they flush something for this process. For a
 * sleeper in poll they also make the doorbell readable. */
struct event_count *shm_events(struct shm *shm);
int shm_doorbell(const struct shm *shm);

#endif
