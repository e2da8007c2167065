/* Several members of one segment in one process, and link groups of two of them. Include after
 * cmocka.h. */
#ifndef TESTS_UNIT_TRANSPORT_SHM_HOST_H
#define TESTS_UNIT_TRANSPORT_SHM_HOST_H

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "transport/os/fork_guard.h"
#include "transport/shm/shm.h"

enum { HOST_MAX_MEMBERS = 32 };

struct host {
  int members;
  int segment; /* It is not closed in a forked child. */
  int doorbells[HOST_MAX_MEMBERS];
  struct doorbell_name names[HOST_MAX_MEMBERS];
  struct shm *shm[HOST_MAX_MEMBERS];
  struct link_capacity capacity;
};

/* A group of two. */
struct pair {
  struct link_group *groups[2];
  struct link *links[2];
};

static inline struct shm *host_enter(struct host *host, int member) {
  struct error_text reason;
  struct shm_options options = {member, host->members, host->names};
  struct shm *shm = shm_enter(fork_guard_own(fcntl(host->segment, F_DUPFD_CLOEXEC, 0)),
                              host->doorbells[member], &options, &reason);
  assert_non_null(shm);
  return shm;
}

static inline void host_open(struct host *host, int members, struct link_capacity capacity) {
  struct error_text reason;
  *host = (struct host){.members = members, .capacity = capacity};
  host->segment = shm_make_segment(&reason);
  fork_guard_disown(host->segment);
  for (int i = 0; i < members; i++) host->doorbells[i] = doorbell_open(&host->names[i], &reason);
  for (int i = 0; i < members; i++) host->shm[i] = host_enter(host, i);
}

static inline void host_leave(struct host *host, int member) {
  if (!host->shm[member]) return;
  struct transport *transport = shm_transport(host->shm[member]);
  transport->ops->close(transport);
  host->shm[member] = NULL;
}

static inline void host_close(struct host *host) {
  for (int i = 0; i < host->members; i++) host_leave(host, i);
  close(host->segment);
}

/* The memory behind the segment. */
static inline size_t host_bytes(const struct host *host) {
  struct stat status;
  assert_int_equal(fstat(host->segment, &status), 0);
  return (size_t)status.st_blocks * 512;
}

static inline uint64_t host_reserve(struct host *host, int process) {
  struct error_text reason;
  uint64_t region = shm_reserve_region(host->shm[process], &reason);
  assert_int_not_equal(region, 0);
  return region;
}

static inline struct link_group *host_open_group(struct host *host, int process, uint64_t region,
                                                 int member, int members) {
  struct error_text reason;
  struct transport *transport = shm_transport(host->shm[process]);
  struct link_group_options options = {.capacity = {host->capacity, host->capacity},
                                       .member = member,
                                       .members = members,
                                       .region = region};
  struct link_group *group = transport->ops->open_group(transport, &options, &reason);
  assert_non_null(group);
  return group;
}

static inline struct link *group_link(struct link_group *group, int process, int member,
                                      enum link_channel channel) {
  struct error_text reason;
  struct link_peer peer = {.process = process, .member = member};
  struct link *link = group->ops->open_link(group, peer, channel, &reason);
  assert_non_null(link);
  return link;
}

static inline void group_flush(struct link_group *group) { group->ops->flush(group); }
static inline void group_close(struct link_group *group) { group->ops->close_group(group, false); }

/* Both ends may be in one process. They then use one mapping, so that ThreadSanitizer can tell
 * that they touch the same memory. */
static inline struct pair pair_open(struct host *host, int first, int second) {
  uint64_t region = host_reserve(host, first);
  int processes[] = {first, second};
  struct pair pair;
  for (int end = 0; end < 2; end++) {
    pair.groups[end] = host_open_group(host, processes[end], region, end, 2);
    pair.links[end] = group_link(pair.groups[end], processes[1 - end], 1 - end, CHANNEL_COLLECTIVE);
  }
  return pair;
}

static inline void pair_close(struct pair pair) {
  group_close(pair.groups[0]);
  group_close(pair.groups[1]);
}

#endif
