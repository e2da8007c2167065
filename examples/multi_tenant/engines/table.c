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

_Static_assert(MAX_TENANTS <= 64, "each seat has a bit in one word");

/* A tenant lives for as long as the byte at its ticket's offset is locked. The kernel keeps that
 * true through any death, and across PID namespaces and reused PIDs. */
static struct flock life_sign(uint64_t ticket) {
  return (struct flock){
      .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = (off_t)ticket, .l_len = 1};
}

static bool is_dead(const struct table *table, uint64_t ticket) {
  struct flock lock = life_sign(ticket);
  return fcntl(table->probe_fd, F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK;
}

/* The lock is on an open file that only the mapping keeps open. A forked child does not inherit
 * the mapping, so it cannot keep its dead parent's engines. */
static mcclResult_t map_and_lock(struct table *table, int fd) {
  char path[32];
  snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
  int own_fd = open(path, O_RDWR | O_CLOEXEC);
  if (own_fd < 0) return fault_from_errno("reopen the engine table through /proc");
  struct flock lock = life_sign(table->ticket);
  void *file = mmap(NULL, sizeof *table->file, PROT_READ | PROT_WRITE, MAP_SHARED, own_fd, 0);
  if (file != MAP_FAILED) table->file = file;
  bool done = table->file && madvise(file, sizeof *table->file, MADV_DONTFORK) == 0 &&
              fcntl(own_fd, F_OFD_SETLK, &lock) == 0;
  mcclResult_t result = done ? mcclSuccess : fault_from_errno("map and lock the engine table");
  close(own_fd);
  return result;
}

static bool replace(_Atomic uint64_t *word, uint64_t from, uint64_t to) {
  return atomic_load(word) == from && atomic_compare_exchange_strong(word, &from, to);
}

static mcclResult_t take_seat(struct table *table) {
  for (int seat = 0; seat < MAX_TENANTS; seat++) {
    if (!replace(&table->file->seats[seat].ticket, VACANT, table->ticket)) continue;
    table->seat = seat;
    table_withdraw(table);
    return mcclSuccess;
  }
  return fault(mcclInvalidUsage, "the engine table already has %d tenants: end one first",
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
    return fault_from_errno("draw a ticket");
  table->ticket = ticket_from(random);
  table->probe_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
  if (table->probe_fd < 0) return fault_from_errno("keep the engine table open");
  table->named = has_name(table);
  if (usable) table->usable = *usable;
  mcclResult_t result = usable ? mcclSuccess : cores_usable(&table->usable);
  if (result == mcclSuccess) result = map_and_lock(table, fd);
  if (result == mcclSuccess) result = table_sweep(table);
  if (result == mcclSuccess) result = take_seat(table);
  if (result != mcclSuccess) table_leave(table);
  return result;
}

void table_leave(struct table *table) {
  if (table->file) {
    table_release_all(table);
    replace(&table->file->seats[table->seat].ticket, table->ticket, VACANT);
    munmap(table->file, sizeof *table->file);
  }
  if (table->probe_fd >= 0) close(table->probe_fd);
  *table = (struct table){.probe_fd = -1};
}

bool table_claim(struct table *table, int engine) {
  if (!replace(&table->file->owners[engine], VACANT, table->ticket)) return false;
  set_add(&table->held, engine);
  return true;
}

mcclResult_t table_release(struct table *table, int engine) {
  set_remove(&table->held, engine);
  if (!replace(&table->file->owners[engine], table->ticket, VACANT))
    return table_file_damaged("an engine changed hands while it was held");
  if (table->file->listeners == 0) return mcclSuccess;
  for (uint64_t seats = atomic_exchange(&table->file->listeners, 0); seats; seats &= seats - 1)
    table_ring(table, __builtin_ctzll(seats));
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

/* Returns whether the word is sound. Tickets are never reused, so the dead stay dead. */
static bool vacate_if_dead(const struct table *table, _Atomic uint64_t *word) {
  uint64_t ticket = *word;
  if (!ticket_is_sound(ticket)) return false;
  if (ticket != VACANT && ticket != table->ticket && is_dead(table, ticket))
    replace(word, ticket, VACANT);
  return true;
}

mcclResult_t table_sweep(struct table *table) {
  /* The next tenant would make a second table for the same cores. */
  if (table->named && !has_name(table))
    return fault(mcclSystemError, "the engine table was removed while in use: open it again");
  bool sound = table->file->magic == TABLE_MAGIC;
  for (int seat = 0; seat < MAX_TENANTS; seat++)
    sound = sound && vacate_if_dead(table, &table->file->seats[seat].ticket);
  for_each_engine(engine, &table->usable) {
    sound = sound && vacate_if_dead(table, &table->file->owners[engine]);
  }
  return sound ? mcclSuccess : table_file_damaged("it was overwritten while in use");
}

uint32_t table_bell(const struct table *table) { return table->file->seats[table->seat].bell; }

void table_sleep(struct table *table, uint32_t bell, int64_t until_ns) {
  struct timespec until = moment_timespec(until_ns);
  syscall(SYS_futex, &table->file->seats[table->seat].bell, FUTEX_WAIT_BITSET, bell, &until, NULL,
          FUTEX_BITSET_MATCH_ANY);
}

void table_ring(struct table *table, int seat) {
  table->file->seats[seat].bell++;
  syscall(SYS_futex, &table->file->seats[seat].bell, FUTEX_WAKE, 1, NULL, NULL, 0);
}

void table_listen(struct table *table) { table->file->listeners |= UINT64_C(1) << table->seat; }

void table_post(struct table *table, const struct demand *demand, int64_t expires_ns) {
  struct seat *seat = &table->file->seats[table->seat];
  uint64_t words[DEMAND_WORDS];
  memcpy(words, demand, sizeof words);
  for (int w = 0; w < DEMAND_WORDS; w++)
    atomic_store_explicit(&seat->demand[w], words[w], memory_order_relaxed);
  seat->expires_ns = expires_ns;
}

void table_withdraw(struct table *table) { table->file->seats[table->seat].expires_ns = 0; }

static struct demand read_demand(const struct seat *seat) {
  uint64_t words[DEMAND_WORDS];
  for (int w = 0; w < DEMAND_WORDS; w++)
    words[w] = atomic_load_explicit(&seat->demand[w], memory_order_relaxed);
  struct demand demand;
  memcpy(&demand, words, sizeof demand);
  return demand;
}

static struct engine_set owned_by(const struct table *table, uint64_t ticket,
                                  const struct engine_set *among) {
  struct engine_set owned = {0};
  for_each_engine(engine, among) {
    if (table->file->owners[engine] == ticket) set_add(&owned, engine);
  }
  return owned;
}

void table_survey(const struct table *table, int64_t now_ns, struct survey *survey) {
  struct engine_set wanted = {0};
  survey->count = 0;
  survey->pool = survey->stalled = (struct engine_set){0};
  for (int number = 0; number < MAX_TENANTS; number++) {
    const struct seat *seat = &table->file->seats[number];
    uint64_t ticket = seat->ticket;
    int64_t expires_ns = seat->expires_ns;
    if (ticket == VACANT || expires_ns == 0) continue;
    struct demand demand = read_demand(seat);
    struct engine_set held = owned_by(table, ticket, &demand.usable);
    if (expires_ns < now_ns) {
      survey->stalled = set_either(survey->stalled, &held);
      continue;
    }
    survey->seats[survey->count] = number;
    survey->contenders[survey->count++] = (struct contender){demand, held};
    survey->pool = set_either(survey->pool, &held);
    wanted = set_either(wanted, &demand.usable);
  }
  survey->vacant = owned_by(table, VACANT, &wanted);
  survey->pool = set_either(survey->pool, &survey->vacant);
}
