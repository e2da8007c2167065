#include "transport/shm/shm.h"

#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "transport/os/clock.h"
#include "transport/os/fork_guard.h"
#include "transport/shm/ring.h"

enum {
  MIN_CELLS = 16,
  ENOUGH_CELLS = 128,
  COLLECTIVE_RINGS_BYTES = 24 << 10, /* for one member of a group, if MIN_CELLS allows */
  /* Page faults would triple the time of every call in a data area's first lap, so the first
   * communicator allocates its areas at once. With more members, that would take too long. */
  MAX_MEMBERS_TO_ALLOCATE_EARLY = 16,
  MAX_BYTES_TO_ALLOCATE_EARLY = 4 << 20, /* Only a job with long links has larger areas. */
};

/* Looking for dead members takes system calls for each, so an orderly close does it only this
 * often. */
static const uint64_t DEATH_CHECK_INTERVAL_NS = NS_PER_S;

/* The segment's header has one for each member. */
struct mailbox {
  _Alignas(FALSE_SHARING_BYTES) struct event_count events;
  struct remote_process process;
  _Alignas(FALSE_SHARING_BYTES) atomic_int core; /* where it last waited, plus one */
  _Atomic uint64_t open_regions;
};

struct shm_peer {
  struct ring_peer rings;
  atomic_bool has_had_collective_link;
};

struct shm {
  struct transport transport;
  int member, members, doorbell;
  uint64_t token;
  struct mailbox *mailboxes;
  struct segment segment;
  struct area_pool areas;
  struct reply_budget reply_budget;
  struct region_list regions;
  _Atomic uint64_t next_death_check_ns;
  struct shm_peer peers[]; /* by member */
};

struct shm_group {
  struct link_group group;
  struct ring_group rings;
  struct shm *shm;
  struct region region;
  struct link_capacity capacity[CHANNEL_COUNT];
  int members;
  struct link *links[]; /* by member, then channel */
};

static struct link_group *open_group(struct transport *transport,
                                     const struct link_group_options *options,
                                     struct error_text *reason) {
  struct shm *shm = (struct shm *)transport;
  struct shm_group *self =
      calloc(1, sizeof *self + (size_t)options->members * CHANNEL_COUNT * sizeof(struct link *));
  struct region unwanted;
  if (!region_open(self ? &self->region : &unwanted, &shm->regions, options->region,
                   options->member, options->members, reason)) {
    free(self);
    return NULL;
  }
  if (!self) {
    region_close(&unwanted);
    error_text_set(reason, "out of memory");
    return NULL;
  }
  self->group.ops = transport->ops;
  self->rings.segment = &shm->segment;
  self->rings.areas = &shm->areas;
  self->rings.reply_budget = &shm->reply_budget;
  self->rings.failure = &self->group.failure;
  self->shm = shm;
  self->members = options->members;
  memcpy(self->capacity, options->capacity, sizeof self->capacity);
  return &self->group;
}

/* A process that has only stopped answering may still write to its regions. So this goes by the
 * doorbell, which the kernel closes, and not by what the other ranks have decided. */
static void close_regions_of_the_dead(struct shm *shm) {
  const struct doorbell_name *own = &shm->peers[shm->member].rings.doorbell;
  for (int member = 0; member < shm->members; member++) {
    _Atomic uint64_t *regions = &shm->mailboxes[member].open_regions;
    if (member != shm->member && *regions &&
        doorbell_is_closed(&shm->peers[member].rings.doorbell, own))
      region_list_close_for(&shm->segment, regions);
  }
}

static void close_group(struct link_group *group, bool reset) {
  struct shm_group *self = (struct shm_group *)group;
  struct shm *shm = self->shm;
  ring_group_flush(&self->rings);
  for (int i = 0; i < self->members * CHANNEL_COUNT; i++)
    if (self->links[i]) ring_link_close(self->links[i]);
  region_close(&self->region);
  free(self);

  uint64_t now_ns = clock_now_ns();
  if (!reset && now_ns < shm->next_death_check_ns) return;
  shm->next_death_check_ns = now_ns + DEATH_CHECK_INTERVAL_NS;
  close_regions_of_the_dead(shm);
}

/* More cells let the writer look less often at what the reader has freed. A collective uses the
 * links to all members, so a larger group gets fewer. On the other channel, the number decides how
 * many small sends can finish before their receives are posted. */
static uint32_t choose_cells(const struct shm_group *self, enum link_channel channel) {
  uint32_t cells = ENOUGH_CELLS;
  while (channel == CHANNEL_COLLECTIVE && cells > MIN_CELLS &&
         (size_t)(self->members - 1) * ring_pair_bytes(cells) > COLLECTIVE_RINGS_BYTES)
    cells /= 2;
  while (cells < 2 * self->capacity[channel].messages) cells *= 2;
  return cells;
}

static struct link *open_link(struct link_group *group, struct link_peer peer,
                              enum link_channel channel, struct error_text *reason) {
  struct shm_group *self = (struct shm_group *)group;
  struct link **link = &self->links[peer.member * CHANNEL_COUNT + (int)channel];
  if (*link) return *link;

  uint32_t cells = choose_cells(self, channel);
  size_t bytes = ring_pair_bytes(cells);
  struct ring_pair *pair = region_pair(&self->region, peer.member, channel, bytes, reason);
  if (!pair) return NULL;
  segment_populate(pair, bytes);
  struct shm_peer *process = &self->shm->peers[peer.process];
  struct link_capacity capacity = self->capacity[channel];
  bool is_first =
      channel == CHANNEL_COLLECTIVE && !atomic_exchange(&process->has_had_collective_link, true);
  *link = ring_link_open(&(struct ring_options){
      .group = &self->rings,
      .peer = &process->rings,
      .pair = pair,
      .side = self->region.member > peer.member,
      .cells = cells,
      .capacity = capacity,
      .allocates_early =
          is_first && self->members <= MAX_MEMBERS_TO_ALLOCATE_EARLY &&
          (size_t)capacity.messages * capacity.message_bytes <= MAX_BYTES_TO_ALLOCATE_EARLY});
  if (!*link) error_text_set(reason, "out of memory");
  return *link;
}

static void flush(struct link_group *group) {
  ring_group_flush(&((struct shm_group *)group)->rings);
}

/* A commit delivers its message, so nothing ever waits to be sent or acknowledged. */
static enum backlog group_backlog(const struct link_group *group) {
  (void)group;
  return BACKLOG_NONE;
}

static bool has_backlog(const struct transport *transport) {
  (void)transport;
  return false;
}

static bool is_settled(const struct transport *transport) {
  (void)transport;
  return true;
}

static bool run_timers(struct transport *transport) {
  area_pool_trim(&((struct shm *)transport)->areas);
  return false;
}

static void send_delayed(struct transport *transport) { (void)transport; }

static int prepare_sleep(struct transport *transport, struct pollfd fds[TRANSPORT_MAX_DESCRIPTORS],
                         uint64_t *deadline_ns) {
  (void)fds;
  *deadline_ns = ((struct shm *)transport)->areas.next_trim_ns;
  return 0;
}

static bool reaches(struct transport *transport, int process, struct error_text *reason) {
  (void)transport, (void)process, (void)reason;
  return true;
}

static const char *kind_name(const struct transport *transport, int process) {
  (void)transport, (void)process;
  return "shm";
}

static void leave(struct transport *transport) {
  struct shm *shm = (struct shm *)transport;
  for (int member = 0; member < shm->members; member++)
    reader_pool_free(&shm->peers[member].rings.readers);
  region_list_free(&shm->regions);
  area_pool_free(&shm->areas);
  segment_close(&shm->segment);
  fork_guard_close(shm->doorbell);
  free(shm);
}

static const struct transport_ops ops = {.open_group = open_group,
                                         .close_group = close_group,
                                         .open_link = open_link,
                                         .flush = flush,
                                         .group_backlog = group_backlog,
                                         .poll = run_timers,
                                         .has_backlog = has_backlog,
                                         .is_settled = is_settled,
                                         .send_delayed = send_delayed,
                                         .prepare_sleep = prepare_sleep,
                                         .reaches = reaches,
                                         .kind_name = kind_name,
                                         .close = leave};

int shm_make_segment(struct error_text *reason) {
  int segment = fork_guard_own(memfd_create("mccl-links", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (segment >= 0 && fcntl(segment, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) == 0) return segment;
  error_text_from_errno(reason, "make shared memory");
  fork_guard_close(segment);
  return -1;
}

static void init_peers(struct shm *shm, const struct doorbell_name *doorbells) {
  /* Each spare reader can hold a tile, so all peers together get about as many as one could. */
  int max_spares = shm->members > 1 ? 2 + (MAX_SPARE_READERS - 2) / (shm->members - 1) : 0;
  for (int member = 0; member < shm->members; member++) {
    struct mailbox *mailbox = &shm->mailboxes[member];
    shm->peers[member].rings =
        (struct ring_peer){.process = member,
                           .events = &mailbox->events,
                           .own_doorbell = shm->doorbell,
                           .doorbell = doorbells[member],
                           .readers = {.process = &mailbox->process, .max_spares = max_spares}};
  }
}

struct shm *shm_enter(int segment, int doorbell, const struct shm_options *options,
                      struct error_text *reason) {
  size_t members = (size_t)options->members;
  struct shm *shm = calloc(1, sizeof *shm + members * sizeof *shm->peers);
  if (!shm) {
    error_text_set(reason, "out of memory");
    fork_guard_close(segment);
    fork_guard_close(doorbell);
    return NULL;
  }
  shm->transport.ops = &ops;
  shm->member = options->member;
  shm->members = options->members;
  shm->doorbell = doorbell;
  bool opened = segment_open(&shm->segment, segment, members * sizeof(struct mailbox), reason);
  bool has_pool = area_pool_init(&shm->areas, &shm->segment, shm->members);
  if (opened && !has_pool) error_text_set(reason, "out of memory");
  reply_budget_init(&shm->reply_budget, shm->members);
  shm->mailboxes = shm->segment.header;
  region_list_init(&shm->regions, &shm->segment,
                   opened ? &shm->mailboxes[shm->member].open_regions : NULL);
  if (!opened || !has_pool) {
    leave(&shm->transport);
    return NULL;
  }
  init_peers(shm, options->doorbells);
  remote_process_init(&shm->mailboxes[shm->member].process, &shm->token);
  return shm;
}

struct transport *shm_transport(struct shm *shm) {
  return &shm->transport;
}

uint64_t shm_reserve_region(struct shm *shm, struct error_text *reason) {
  return region_reserve(&shm->segment, reason);
}

void shm_return_region(struct shm *shm, uint64_t region) {
  segment_unreserve(&shm->segment, region);
}

atomic_int *shm_zero_copy_aborted(struct link_group *group) {
  return ((struct shm_group *)group)->region.zero_copy_aborted;
}

bool shm_shares_core(struct shm *shm) {
  int core = sched_getcpu() + 1;
  atomic_int *own = &shm->mailboxes[shm->member].core;
  if (*own != core) *own = core;
  for (int member = 0; member < shm->members; member++)
    if (member != shm->member && shm->mailboxes[member].core == core) return true;
  return false;
}

struct event_count *shm_events(struct shm *shm) {
  return &shm->mailboxes[shm->member].events;
}

int shm_doorbell(const struct shm *shm) { return shm->doorbell; }
