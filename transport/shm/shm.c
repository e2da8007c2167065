/* The segment holds a mailbox for each member, then each channel's rings, pair by pair. It is
 * sparse: a pair's part is allocated, all at once, when either end first uses it. */
#include "transport/shm/shm.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "transport/os/fork_guard.h"
#include "transport/shm/ring.h"

/* Page faults would triple the time of every call in a ring's first lap, so pages are populated up
 * front. With more members than this, that would delay the first call too long. */
enum { MAX_MEMBERS_TO_POPULATE = 16 };

struct mailbox {
  _Alignas(FALSE_SHARING_BYTES) struct event_count events;
  struct remote_process process;
  _Alignas(FALSE_SHARING_BYTES) atomic_int core;              /* where it last waited, plus one */
  _Alignas(FALSE_SHARING_BYTES) atomic_int zero_copy_aborted; /* only the first member's is used */
};

struct ring_pair {
  struct ring_link link;
  void *memory;
};

struct shm {
  int segment, doorbell;
  int member, members;
  struct link_capacity capacity[CHANNEL_COUNT];
  uint64_t token;
  struct mailbox *mailboxes;
  struct doorbell_name *doorbells;
  struct ring_link *unflushed;
  struct ring_pair *pairs[]; /* by channel, then member */
};

static size_t mailbox_bytes(const struct shm *shm) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE);
  return ((size_t)shm->members * sizeof(struct mailbox) + page - 1) / page * page;
}

static size_t pair_bytes(const struct shm *shm, int channel) {
  return 2 * ring_bytes(shm->capacity[channel]);
}

static size_t pairs_below(int member) { return (size_t)member * (size_t)(member - 1) / 2; }

static size_t channel_offset(const struct shm *shm, int channel) {
  size_t offset = mailbox_bytes(shm);
  for (int c = 0; c < channel; c++) offset += pairs_below(shm->members) * pair_bytes(shm, c);
  return offset;
}

/* Allocating before mapping turns a lack of memory into an error here, instead of a SIGBUS
 * later. */
static void *map(const struct shm *shm, size_t offset, size_t bytes, int flags,
                 struct error_text *reason) {
  void *memory = MAP_FAILED;
  if (TEMP_FAILURE_RETRY(fallocate(shm->segment, 0, (off_t)offset, (off_t)bytes)) == 0)
    memory =
        mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | flags, shm->segment, (off_t)offset);
  if (memory == MAP_FAILED) {
    error_text_from_errno(reason, "allocate shared memory");
    return NULL;
  }
  madvise(memory, bytes, MADV_DONTFORK);
  return memory;
}

int shm_make_segment(struct error_text *reason) {
  fork_guard_hold();
  int segment = fork_guard_own(memfd_create("mccl-links", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  fork_guard_release();
  if (segment >= 0 && fcntl(segment, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) == 0) return segment;
  error_text_from_errno(reason, "make shared memory");
  fork_guard_close(segment);
  return -1;
}

/* Growing a file beyond the limit raises SIGXFSZ, which would end the program. */
static bool set_size(const struct shm *shm, struct error_text *reason) {
  size_t bytes = channel_offset(shm, CHANNEL_COUNT);
  struct rlimit limit;
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < bytes)
    return error_text_set(reason, "shared memory needs `ulimit -f` of at least %zu KiB",
                          bytes / 1024);
  return ftruncate(shm->segment, (off_t)bytes) == 0 ||
         error_text_from_errno(reason, "size shared memory");
}

struct shm *shm_enter(int segment, int doorbell, const struct shm_options *options,
                      struct error_text *reason) {
  size_t members = (size_t)options->members;
  struct shm *shm = calloc(1, sizeof *shm + CHANNEL_COUNT * members * sizeof(struct ring_pair *));
  struct doorbell_name *doorbells = malloc(members * sizeof *doorbells);
  if (!shm || !doorbells) {
    error_text_set(reason, "out of memory");
    fork_guard_close(segment);
    fork_guard_close(doorbell);
    free(doorbells);
    free(shm);
    return NULL;
  }
  shm->segment = segment;
  shm->doorbell = doorbell;
  shm->member = options->member;
  shm->members = options->members;
  shm->doorbells = memcpy(doorbells, options->doorbells, members * sizeof *doorbells);
  memcpy(shm->capacity, options->capacity, sizeof shm->capacity);
  if (set_size(shm, reason)) shm->mailboxes = map(shm, 0, mailbox_bytes(shm), 0, reason);
  if (!shm->mailboxes) {
    shm_leave(shm);
    return NULL;
  }
  remote_process_init(&shm->mailboxes[shm->member].process, &shm->token);
  return shm;
}

void shm_leave(struct shm *shm) {
  if (!shm) return;
  for (int i = 0; i < CHANNEL_COUNT * shm->members; i++) {
    if (!shm->pairs[i]) continue;
    ring_link_close(&shm->pairs[i]->link);
    munmap(shm->pairs[i]->memory, pair_bytes(shm, i / shm->members));
    free(shm->pairs[i]);
  }
  if (shm->mailboxes) munmap(shm->mailboxes, mailbox_bytes(shm));
  fork_guard_close(shm->segment);
  fork_guard_close(shm->doorbell);
  free(shm->doorbells);
  free(shm);
}

struct link *shm_link(struct shm *shm, int member, enum link_channel channel,
                      struct error_text *reason) {
  struct ring_pair **slot = &shm->pairs[(int)channel * shm->members + member];
  if (*slot) return &(*slot)->link.link;

  struct ring_pair *pair = malloc(sizeof *pair);
  if (!pair) {
    error_text_set(reason, "out of memory");
    return NULL;
  }
  bool lower = shm->member < member;
  size_t index =
      lower ? pairs_below(member) + (size_t)shm->member : pairs_below(shm->member) + (size_t)member;
  size_t bytes = pair_bytes(shm, channel);
  int flags =
      channel == CHANNEL_COLLECTIVE && shm->members <= MAX_MEMBERS_TO_POPULATE ? MAP_POPULATE : 0;
  char *first = map(shm, channel_offset(shm, channel) + index * bytes, bytes, flags, reason);
  if (!first) {
    free(pair);
    return NULL;
  }
  char *second = first + bytes / 2;
  struct ring_waker waker = {&shm->mailboxes[member].events, shm->doorbell, shm->doorbells[member],
                             &shm->unflushed};
  ring_link_init(&pair->link, lower ? first : second, lower ? second : first,
                 shm->capacity[channel], waker, &shm->mailboxes[member].process);
  pair->memory = first;
  *slot = pair;
  return &pair->link.link;
}

atomic_int *shm_zero_copy_aborted(struct shm *shm) { return &shm->mailboxes[0].zero_copy_aborted; }

bool shm_shares_core(struct shm *shm) {
  int core = sched_getcpu() + 1;
  atomic_int *own = &shm->mailboxes[shm->member].core;
  if (*own != core) *own = core;
  for (int member = 0; member < shm->members; member++)
    if (member != shm->member && shm->mailboxes[member].core == core) return true;
  return false;
}

void shm_flush(struct shm *shm) { ring_flush(&shm->unflushed); }

struct event_count *shm_events(struct shm *shm) {
  return &shm->mailboxes[shm->member].events;
}

int shm_doorbell(const struct shm *shm) { return shm->doorbell; }
