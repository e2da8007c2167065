#include "mccl/context/host_discovery.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "mccl/base/cpus.h"
#include "mccl/base/error.h"
#include "mccl/base/machine.h"
#include "mccl/base/process.h"
#include "transport/net/network.h"
#include "transport/os/fork_guard.h"

enum { MAX_AUTO_THREADS = 4 };

/* What each rank tells the others first. */
struct host_info {
  uint64_t machine; /* the same for ranks that compete for cores */
  uint64_t host;    /* the same for ranks that may be able to share memory; 0 if it will not */
  struct doorbell_name doorbell;
  struct cpus cpus;
  int32_t descriptor_limit;
};

/* What each rank tells the others once the segments have been passed on. */
struct outcome {
  int32_t leader, oversubscribed, threads;
  uint32_t round_trip_us;
  uint64_t window_bytes;
};

/* It is never 0. */
static uint64_t digest(const void *bytes, size_t size) {
  struct secret hash = {{0}};
  uint64_t value;
  keys_extract(&hash, NULL, bytes, size);
  memcpy(&value, hash.bytes, sizeof value);
  return value | 1;
}

/* Equal digests only suggest that two ranks can share memory. Whether they do depends on whether
 * the segment's descriptor can be passed between them. */
static void identify(struct host_info *info, const struct settings *settings) {
  struct machine machine = machine_identify();
  info->machine = digest(machine.boot_id, strlen(machine.boot_id));

  char text[sizeof machine.boot_id + SETTING_TEXT_BYTES + 64];
  int length = snprintf(text, sizeof text, "%s %llu %u %s", machine.boot_id,
                        (unsigned long long)machine.network_namespace, geteuid(), settings->hostid);
  bool shares = settings->transport == TRANSPORT_AUTO || settings->transport == TRANSPORT_SHM;
  info->host = shares && !settings->shm_disabled ? digest(text, (size_t)length) : 0;
}

static struct cpu_demand count_demand(const struct host_info *infos, int ranks, int rank) {
  struct cpu_demand demand = {0};
  for (int r = 0; r < ranks; r++)
    if (infos[r].machine == infos[rank].machine)
      cpu_demand_add(&demand, &infos[rank].cpus, &infos[r].cpus);
  return demand;
}

/* By default a rank takes half of its share of the cores, since the program needs some and two may
 * be one physical core. With MCCL_PORT_RANGE it takes one, because each thread needs more ports. */
static int choose_threads(const struct settings *settings, int cores) {
  if (settings->threads > 0) return settings->threads;
  return settings->ports.low != 0 ? 1 : MIN(MAX(cores / 2, 1), MAX_AUTO_THREADS);
}

/* Numbers the ranks that hope to share memory with this one. Returns the lowest. */
static int list_members(struct host_discovery *discovery, const struct host_info *infos, int ranks,
                        int rank, struct doorbell_name *doorbells) {
  int first = rank;
  for (int r = 0; r < ranks; r++) {
    bool together = r == rank || (infos[r].host != 0 && infos[r].host == infos[rank].host);
    discovery->member_of[r] = together ? discovery->shm.members : -1;
    if (together && r < first) first = r;
    if (together) doorbells[discovery->shm.members++] = infos[r].doorbell;
  }
  discovery->shm.member = discovery->member_of[rank];
  return first;
}

/* Ranks that cannot share memory use the network instead. A lack of descriptors is no such case:
 * the user can fix it, and the network would need more of them. */
static mcclResult_t tolerate_failure_to(const char *action) {
  return errno == EMFILE ? error_from_errno(action) : mcclSuccess;
}

static mcclResult_t make_segment(struct host_discovery *discovery) {
  struct error_text reason;
  discovery->segment = shm_make_segment(&reason);
  if (discovery->segment >= 0) return mcclSuccess;
  mcclResult_t result = tolerate_failure_to("make shared memory");
  log_line(LOG_LEVEL_WARN, "%s", reason.text);
  return result;
}

/* Linux counts a user's descriptors that are in flight against the sender's `ulimit -n`. So the
 * segment is passed to this many members at a time, on which all ranks agree. */
static int choose_batch(const struct host_info *infos, int ranks) {
  int batch = ranks;
  for (int r = 0; r < ranks; r++)
    if (infos[r].host != 0) batch = MIN(batch, MAX(infos[r].descriptor_limit / 4, 1));
  return batch;
}

static mcclResult_t offer_segment(struct host_discovery *discovery, const struct secret *token,
                                  int first, int batch) {
  int end = MIN(first + batch, discovery->shm.members);
  mcclResult_t result = mcclSuccess;
  for (int member = MAX(first, 1); member < end && result == mcclSuccess; member++)
    if (!doorbell_pass(&discovery->shm.doorbells[member], discovery->segment, token))
      result = tolerate_failure_to("pass on shared memory");
  return result;
}

static mcclResult_t share_segment(struct host_discovery *discovery, struct bootstrap *bootstrap,
                                  const struct membership *membership, int batch) {
  struct secret token;
  if (!keys_expand(&token, sizeof token, &membership->secret, "mccl shared memory", NULL, 0))
    return error_raise(mcclSystemError, "OpenSSL cannot derive a key");
  int member = discovery->shm.member;
  mcclResult_t result =
      member == 0 && discovery->shm.members > 1 ? make_segment(discovery) : mcclSuccess;
  for (int first = 0; first < membership->ranks && result == mcclSuccess; first += batch) {
    if (member == 0 && discovery->segment >= 0)
      result = offer_segment(discovery, &token, first, batch);
    if (result == mcclSuccess) result = bootstrap_all_gather(bootstrap, NULL, NULL, 0);
    if (result != mcclSuccess || member == 0 || member / batch != first / batch) continue;
    discovery->segment = doorbell_take(discovery->doorbell, &token);
    if (discovery->segment < 0) result = tolerate_failure_to("receive shared memory");
  }
  return result;
}

static mcclResult_t compare_outcomes(struct host_discovery *discovery, struct bootstrap *bootstrap,
                                     int ranks, int leader) {
  struct job_conditions *conditions = &discovery->conditions;
  struct outcome mine = {.leader = leader,
                         .oversubscribed = discovery->oversubscribed,
                         .threads = discovery->threads,
                         .round_trip_us = (uint32_t)(conditions->round_trip_ns / NS_PER_US),
                         .window_bytes = conditions->window_bytes};
  struct outcome *all = calloc((size_t)ranks, sizeof *all);
  if (!all) return error_no_memory();
  mcclResult_t result = bootstrap_all_gather(bootstrap, &mine, all, sizeof mine);
  for (int r = 0; r < ranks && result == mcclSuccess; r++) {
    if (all[r].leader < 0 || all[r].leader > r)
      result = error_raise(mcclInternalError, "rank %d names no valid leader", r);
    discovery->leaders[r] = all[r].leader;
    conditions->oversubscribed |= all[r].oversubscribed != 0;
    conditions->round_trip_ns = MAX(conditions->round_trip_ns, all[r].round_trip_us * NS_PER_US);
    conditions->window_bytes = MIN(conditions->window_bytes, all[r].window_bytes);
    discovery->threads = MIN(discovery->threads, MAX(all[r].threads, 1));
    if (all[r].leader != leader) discovery->member_of[r] = -1;
  }
  free(all);
  return result;
}

static mcclResult_t exchange(struct host_discovery *discovery, struct bootstrap *bootstrap,
                             const struct membership *membership, const struct settings *settings,
                             const struct host_info *mine, struct host_info *infos,
                             struct doorbell_name *doorbells) {
  int rank = membership->rank;
  int ranks = membership->ranks;
  mcclResult_t result = bootstrap_all_gather(bootstrap, mine, infos, sizeof *mine);
  if (result != mcclSuccess) return result;
  struct cpu_demand demand = count_demand(infos, ranks, rank);
  discovery->oversubscribed = cpu_demand_is_excessive(&demand, &mine->cpus);
  discovery->threads =
      ranks == 1 ? 1 : choose_threads(settings, cpu_demand_share(&demand, &mine->cpus));
  int first = list_members(discovery, infos, ranks, rank, doorbells);
  result = share_segment(discovery, bootstrap, membership, choose_batch(infos, ranks));
  if (result != mcclSuccess) return result;
  return compare_outcomes(discovery, bootstrap, ranks, discovery->segment >= 0 ? first : rank);
}

mcclResult_t host_discovery_run(struct host_discovery *discovery, struct bootstrap *bootstrap,
                                const struct membership *membership,
                                const struct settings *settings) {
  size_t ranks = (size_t)membership->ranks;
  struct doorbell_name *doorbells = calloc(ranks, sizeof *doorbells);
  *discovery = (struct host_discovery){
      .leaders = calloc(ranks, sizeof(int)),
      .member_of = calloc(ranks, sizeof(int)),
      .conditions = {.round_trip_ns = membership->round_trip_ns,
                     .window_bytes = network_window_bytes(settings->window_bytes)},
      .segment = -1,
      .doorbell = -1,
      .shm.doorbells = doorbells};
  struct host_info mine;
  memset(&mine, 0, sizeof mine); /* its padding is sent too */
  mine.cpus = cpus_read();
  mine.descriptor_limit = process_descriptor_limit();
  identify(&mine, settings);
  struct error_text reason;
  if (mine.host != 0 && (discovery->doorbell = doorbell_open(&mine.doorbell, &reason)) < 0)
    return error_raise(mcclSystemError, "%s", reason.text);

  struct host_info *infos = calloc(ranks, sizeof *infos);
  mcclResult_t result =
      infos && doorbells && discovery->leaders && discovery->member_of
          ? exchange(discovery, bootstrap, membership, settings, &mine, infos, doorbells)
          : error_no_memory();
  free(infos);
  return result;
}

void host_discovery_free(struct host_discovery *discovery) {
  fork_guard_close(discovery->segment);
  fork_guard_close(discovery->doorbell);
  free(discovery->leaders);
  free(discovery->member_of);
  free((void *)discovery->shm.doorbells);
}
