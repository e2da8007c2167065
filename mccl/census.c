#include "mccl/census.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "mccl/cpus.h"
#include "mccl/error.h"
#include "transport/guard.h"

struct card {
  uint64_t machine; /* the same for ranks that compete for cores */
  uint64_t host;    /* the same for ranks that may be able to share memory; 0 if it will not */
  struct doorbell_name doorbell;
  struct cpus cpus;
};

static uint64_t digest(const void *bytes, size_t size) {
  struct secret hash = {{0}};
  uint64_t value;
  keys_extract(&hash, NULL, bytes, size);
  memcpy(&value, hash.bytes, sizeof value);
  return value | 1;
}

/* Only a guess at who can meet: passing the segment decides. */
static void identify(struct card *card, const struct settings *settings) {
  char boot[64] = "";
  FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
  if (!file || !fgets(boot, sizeof boot, file)) gethostname(boot, sizeof boot - 1);
  if (file) fclose(file);
  card->machine = digest(boot, strlen(boot));

  struct stat network_stack = {0};
  stat("/proc/thread-self/ns/net", &network_stack);
  char text[sizeof boot + SETTING_TEXT_BYTES + 64];
  int length = snprintf(text, sizeof text, "%s %llu %u %s", boot,
                        (unsigned long long)network_stack.st_ino, geteuid(), settings->hostid);
  bool shares = settings->transport == TRANSPORT_AUTO || settings->transport == TRANSPORT_SHM;
  card->host = shares ? digest(text, (size_t)length) : 0;
}

static bool is_crowded(const struct card *cards, int ranks, int rank) {
  cpu_set_t cores;
  CPU_ZERO(&cores);
  int competing = 0;
  for (int r = 0; r < ranks; r++) {
    if (cards[r].machine != cards[rank].machine) continue;
    CPU_OR(&cores, &cores, &cards[r].cpus.allowed);
    competing++;
  }
  int quota = cards[rank].cpus.quota;
  return competing > CPU_COUNT(&cores) || (quota > 0 && competing > quota);
}

/* Numbers the ranks that hope to share memory with this one. Returns the lowest. */
static int list_members(struct census *census, const struct card *cards, int ranks, int rank,
                        struct doorbell_name *doorbells) {
  int first = rank;
  for (int r = 0; r < ranks; r++) {
    bool together = r == rank || (cards[r].host != 0 && cards[r].host == cards[rank].host);
    census->member_of[r] = together ? census->shm.members : -1;
    if (together && r < first) first = r;
    if (together) doorbells[census->shm.members++] = cards[r].doorbell;
  }
  census->shm.member = census->member_of[rank];
  return first;
}

/* Ranks that cannot share memory use the network instead. A lack of descriptors is no such case: it
 * has a mend, and the network would need more of them. */
static mcclResult_t tolerate_failure_to(const char *action) {
  return errno == EMFILE ? error_from_errno(action) : mcclSuccess;
}

static mcclResult_t offer_segment(struct census *census, const struct secret *token) {
  struct reason reason;
  census->segment = shm_make_segment(&reason);
  if (census->segment < 0) {
    mcclResult_t result = tolerate_failure_to("make shared memory");
    log_line(LOG_LEVEL_WARN, "%s", reason.text);
    return result;
  }
  mcclResult_t result = mcclSuccess;
  for (int member = 1; member < census->shm.members && result == mcclSuccess; member++)
    if (!doorbell_pass(&census->shm.doorbells[member], census->segment, token))
      result = tolerate_failure_to("pass on shared memory");
  return result;
}

static mcclResult_t share_segment(struct census *census, struct bootstrap *bootstrap,
                                  const struct membership *membership) {
  struct secret token;
  if (!keys_expand(&token, sizeof token, &membership->secret, "mccl shared memory", NULL, 0))
    return error_raise(mcclSystemError, "OpenSSL cannot derive a key");
  mcclResult_t result = mcclSuccess;
  if (census->shm.member == 0 && census->shm.members > 1) result = offer_segment(census, &token);
  if (result == mcclSuccess) result = bootstrap_all_gather(bootstrap, NULL, NULL, 0);
  if (result != mcclSuccess || census->shm.member == 0) return result;
  census->segment = doorbell_take(census->doorbell, &token);
  return census->segment < 0 ? tolerate_failure_to("receive shared memory") : mcclSuccess;
}

static mcclResult_t compare_outcomes(struct census *census, struct bootstrap *bootstrap, int ranks,
                                     int leader) {
  struct outcome {
    int32_t leader, crowded;
  } mine = {leader, census->crowded}, *all = calloc((size_t)ranks, sizeof *all);
  if (!all) return error_no_memory();
  mcclResult_t result = bootstrap_all_gather(bootstrap, &mine, all, sizeof mine);
  for (int r = 0; r < ranks && result == mcclSuccess; r++) {
    if (all[r].leader < 0 || all[r].leader > r)
      result = error_raise(mcclInternalError, "rank %d names no valid leader", r);
    census->leaders[r] = all[r].leader;
    census->crowded_anywhere |= all[r].crowded != 0;
    if (all[r].leader != leader) census->member_of[r] = -1;
  }
  free(all);
  return result;
}

static mcclResult_t exchange(struct census *census, struct bootstrap *bootstrap,
                             const struct membership *membership, const struct card *mine,
                             struct card *cards, struct doorbell_name *doorbells) {
  int rank = membership->rank;
  int ranks = membership->ranks;
  mcclResult_t result = bootstrap_all_gather(bootstrap, mine, cards, sizeof *mine);
  if (result != mcclSuccess) return result;
  census->crowded = is_crowded(cards, ranks, rank);
  int first = list_members(census, cards, ranks, rank, doorbells);
  result = share_segment(census, bootstrap, membership);
  if (result != mcclSuccess) return result;
  return compare_outcomes(census, bootstrap, ranks, census->segment >= 0 ? first : rank);
}

mcclResult_t census_take(struct census *census, struct bootstrap *bootstrap,
                         const struct membership *membership, const struct settings *settings) {
  size_t ranks = (size_t)membership->ranks;
  struct doorbell_name *doorbells = calloc(ranks, sizeof *doorbells);
  *census = (struct census){.leaders = calloc(ranks, sizeof(int)),
                            .member_of = calloc(ranks, sizeof(int)),
                            .segment = -1,
                            .doorbell = -1,
                            .shm.doorbells = doorbells};
  struct card mine;
  memset(&mine, 0, sizeof mine); /* its padding is sent too */
  mine.cpus = cpus_read();
  identify(&mine, settings);
  struct reason reason;
  if (mine.host != 0 && (census->doorbell = doorbell_open(&mine.doorbell, &reason)) < 0)
    return error_raise(mcclSystemError, "%s", reason.text);

  struct card *cards = calloc(ranks, sizeof *cards);
  mcclResult_t result = cards && doorbells && census->leaders && census->member_of
                            ? exchange(census, bootstrap, membership, &mine, cards, doorbells)
                            : error_no_memory();
  free(cards);
  return result;
}

void census_free(struct census *census) {
  guard_close(census->segment);
  guard_close(census->doorbell);
  free(census->leaders);
  free(census->member_of);
  free((void *)census->shm.doorbells);
}
