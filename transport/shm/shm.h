/* Links over one host's shared memory: single-writer rings in a sealed memfd.
 *
 * The members are the ranks on the host. The first makes the segment and passes it to the others'
 * doorbells, which are abstract Unix sockets, so nothing has a name in a file system or outlives
 * the job. One thread at a time may use a `struct shm` and its links, and shm_leave frees them. */
#ifndef TRANSPORT_SHM_SHM_H
#define TRANSPORT_SHM_SHM_H

#include <stdatomic.h>

#include "transport/link.h"
#include "transport/os/error_text.h"
#include "transport/os/event_count.h"
#include "transport/shm/doorbell.h"

/* All members pass the same options, except for `member`. */
struct shm_options {
  int member, members;
  const struct doorbell_name *doorbells; /* by member; copied */
  struct link_capacity capacity[CHANNEL_COUNT];
};

struct shm;

/* Returns the descriptor of an empty segment, which shm_enter sizes. On failure, returns -1 and
 * sets `reason`. Close it with fork_guard_close. */
int shm_make_segment(struct error_text *reason);

/* Takes ownership of both descriptors, even when it fails and returns NULL. */
struct shm *shm_enter(int segment, int doorbell, const struct shm_options *options,
                      struct error_text *reason);
/* Frees the links too. Peers can still read what was committed. */
void shm_leave(struct shm *shm);

/* Returns the link to another member, allocating its memory on first use. On failure, returns NULL
 * and sets `reason`. */
struct link *shm_link(struct shm *shm, int member, enum link_channel channel,
                      struct error_text *reason);

/* Returns a flag that all members share. A zero-copy sender sets it if its call fails before the
 * peer has read its buffer, since its program may then reuse that buffer. */
atomic_int *shm_zero_copy_aborted(struct shm *shm);

/* Returns whether another member was on this thread's core when that member last called this. It
 * makes no system call. */
bool shm_shares_core(struct shm *shm);

/* Wakes the peers that sleep and may be waiting for what has been committed or released. */
void shm_flush(struct shm *shm);

/* Returns the event count that peers notify when they flush something for this process. For a
 * sleeper in poll they also make the doorbell readable. Any thread may call these two. */
struct event_count *shm_events(struct shm *shm);
int shm_doorbell(const struct shm *shm);

#endif
