#include "engines/table.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "engines/cores.h"

_Static_assert(MAX_TENANTS <= 64, "each slot has a bit in one word");

/* A live tenant holds a file lock on the byte whose offset is its token. The kernel releases the
 * lock however the process dies, and unlike a PID it works across PID namespaces and is never
 * reused. */
static struct flock liveness_lock(uint64_t token) {
  return (struct flock){
      .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = (off_t)token, .l_len = 1};
}

static bool is_dead(const struct table *table, uint64_t token) {
  struct flock lock = liveness_lock(token);
  return fcntl(table->probe_fd, F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK;
}

/* The lock is on an open file that only the mapping keeps open. A forked child does not inherit
 * the mapping, so it cannot keep its dead parent's engines. */
static mcclResult_t map_and_lock(struct table *table, int fd) {
  char path[32];
  snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
  int own_fd = open(path, O_RDWR | O_CLOEXEC);
  if (own_fd < 0) return error_from_errno("reopen the engine table through /proc");
  struct flock lock = liveness_lock(table->token);
  void *file = mmap(NULL, sizeof *table->file, PROT_READ | PROT_WRITE, MAP_SHARED, own_fd, 0);
  if (file != MAP_FAILED) table->file = file;
  bool done = table->file && madvise(file, sizeof *table->file, MADV_DONTFORK) == 0 &&
              fcntl(own_fd, F_OFD_SETLK, &lock) == 0;
  mcclResult_t result = done ? mcclSuccess : error_from_errno("map and lock the engine table");
  close(own_fd);
  return result;
}

static bool replace(_Atomic uint64_t *word, uint64_t from, uint64_t to) {
  return atomic_load(word) == from && atomic_compare_exchange_strong(word, &from, to);
}

static mcclResult_t take_slot(struct table *table) {
  for (int slot = 0; slot < MAX_TENANTS; slot++) {
    if (!replace(&table->file->slots[slot].token, VACANT, table->token)) continue;
    table->slot = slot;
    table_withdraw(table);
    return mcclSuccess;
  }
  return error_set(mcclInvalidUsage, "the engine table already has %d tenants: end one first",
                   MAX_TENANTS);
}

static bool has_name(const struct table *table) {
  struct stat status;
  return fstat(table->probe_fd, &status) == 0 && status.st_nlink > 0;
}

mcclResult_t table_join(struct table *table, int fd, const struct engine_set *usable) {
  *table = (struct table){.probe_fd = -1};
  uint64_t random;
  if (getrandom(&random, sizeof random, 0) != sizeof random)
    return error_from_errno("draw a token");
  table->token = token_from(random);
  table->probe_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
  if (table->probe_fd < 0) return error_from_errno("keep the engine table open");
  table->named = has_name(table);
  if (usable) table->usable = *usable;
  mcclResult_t result = usable ? mcclSuccess : cores_usable(&table->usable);
  if (result == mcclSuccess) result = map_and_lock(table, fd);
  if (result == mcclSuccess) result = table_sweep(table);
  if (result == mcclSuccess) result = take_slot(table);
  if (result != mcclSuccess) table_leave(table);
  return result;
}

void table_leave(struct table *table) {
  if (table->file) {
    table_release_all(table);
    replace(&table->file->slots[table->slot].token, table->token, VACANT);
    munmap(table->file, sizeof *table->file);
  }
  if (table->probe_fd >= 0) close(table->probe_fd);
  *table = (struct table){.probe_fd = -1};
}

bool table_claim(struct table *table, int engine) {
  if (!replace(&table->file->owners[engine], VACANT, table->token)) return false;
  set_add(&table->held, engine);
  return true;
}

mcclResult_t table_release(struct table *table, int engine) {
  set_remove(&table->held, engine);
  if (!replace(&table->file->owners[engine], table->token, VACANT))
    return table_file_damaged("an engine changed owner while it was held");
  if (table->file->listeners == 0) return mcclSuccess;
  for (uint64_t slots = atomic_exchange(&table->file->listeners, 0); slots; slots &= slots - 1)
    table_wake(table, __builtin_ctzll(slots));
  return mcclSuccess;
}

mcclResult_t table_release_all(struct table *table) {
  mcclResult_t result = mcclSuccess;
  for_each_engine(engine, &table->held) {
    mcclResult_t released = table_release(table, engine);
    if (result == mcclSuccess) result = released;
  }
  return result;
}

/* Returns whether the word is valid. Tokens are never reused, so a token that was found dead cannot
 * belong to a live tenant when it is replaced. */
static bool vacate_if_dead(const struct table *table, _Atomic uint64_t *word) {
  uint64_t token = *word;
  if (!token_is_valid(token)) return false;
  if (token != VACANT && token != table->token && is_dead(table, token))
    replace(word, token, VACANT);
  return true;
}

mcclResult_t table_sweep(struct table *table) {
  /* If the file was removed, the next tenant would make a second table for the same cores. */
  if (table->named && !has_name(table))
    return error_set(mcclSystemError, "the engine table was removed while in use: open it again");
  bool valid = table->file->magic == TABLE_MAGIC;
  for (int slot = 0; slot < MAX_TENANTS; slot++)
    valid = valid && vacate_if_dead(table, &table->file->slots[slot].token);
  for_each_engine(engine, &table->usable) {
    valid = valid && vacate_if_dead(table, &table->file->owners[engine]);
  }
  return valid ? mcclSuccess : table_file_damaged("it was overwritten while in use");
}

uint32_t table_wake_count(const struct table *table) {
  return table->file->slots[table->slot].wake_count;
}

void table_sleep(struct table *table, uint32_t wake_count, int64_t until_ns) {
  struct timespec until = clock_timespec(until_ns);
  syscall(SYS_futex, &table->file->slots[table->slot].wake_count, FUTEX_WAIT_BITSET, wake_count,
          &until, NULL, FUTEX_BITSET_MATCH_ANY);
}

void table_wake(struct table *table, int slot) {
  table->file->slots[slot].wake_count++;
  syscall(SYS_futex, &table->file->slots[slot].wake_count, FUTEX_WAKE, 1, NULL, NULL, 0);
}

void table_listen(struct table *table) { table->file->listeners |= UINT64_C(1) << table->slot; }

void table_post(struct table *table, const struct demand *demand, int64_t expires_ns) {
  struct slot *slot = &table->file->slots[table->slot];
  uint64_t words[DEMAND_WORDS];
  memcpy(words, demand, sizeof words);
  for (int w = 0; w < DEMAND_WORDS; w++)
    atomic_store_explicit(&slot->demand[w], words[w], memory_order_relaxed);
  slot->expires_ns = expires_ns;
}

void table_withdraw(struct table *table) { table->file->slots[table->slot].expires_ns = 0; }

static struct demand read_demand(const struct slot *slot) {
  uint64_t words[DEMAND_WORDS];
  for (int w = 0; w < DEMAND_WORDS; w++)
    words[w] = atomic_load_explicit(&slot->demand[w], memory_order_relaxed);
  struct demand demand;
  memcpy(&demand, words, sizeof demand);
  return demand;
}

static struct engine_set owned_by(const struct table *table, uint64_t token,
                                  const struct engine_set *among) {
  struct engine_set owned = {0};
  for_each_engine(engine, among) {
    if (table->file->owners[engine] == token) set_add(&owned, engine);
  }
  return owned;
}

void table_take_snapshot(const struct table *table, int64_t now_ns, struct snapshot *snapshot) {
  struct engine_set wanted = {0};
  snapshot->count = 0;
  snapshot->pool = snapshot->stalled = (struct engine_set){0};
  for (int number = 0; number < MAX_TENANTS; number++) {
    const struct slot *slot = &table->file->slots[number];
    uint64_t token = slot->token;
    int64_t expires_ns = slot->expires_ns;
    if (token == VACANT || expires_ns == 0) continue;
    struct demand demand = read_demand(slot);
    struct engine_set held = owned_by(table, token, &demand.usable);
    if (expires_ns < now_ns) {
      snapshot->stalled = set_either(snapshot->stalled, &held);
      continue;
    }
    snapshot->slots[snapshot->count] = number;
    snapshot->contenders[snapshot->count++] = (struct contender){demand, held};
    snapshot->pool = set_either(snapshot->pool, &held);
    wanted = set_either(wanted, &demand.usable);
  }
  snapshot->vacant = owned_by(table, VACANT, &wanted);
  snapshot->pool = set_either(snapshot->pool, &snapshot->vacant);
}
