#include "transport/shm/arena.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "transport/os/standard_streams.h"
#include "transport/shm/mapping.h"

/* Under `ulimit -v`, the arena may take a quarter of the address space, and the mappings of other
 * arenas together another quarter. */
enum { ADDRESS_SPACE_PARTS = 4 };

struct block {
  struct block *next; /* at a higher offset */
  size_t offset, bytes;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
  _Atomic(char *) base; /* set last, so that arena_locate needs no lock */
  size_t bytes;
  uint64_t inode;
  int descriptor;
  struct block *blocks;
} arena;
static atomic_size_t viewed_bytes;

static void forget_parent(void) {
  pthread_mutex_init(&lock, NULL);
  if (arena.base) close(arena.descriptor);
  arena.base = NULL;
  arena.blocks = NULL;
  viewed_bytes = 0;
}

static void add_fork_handler(void) { pthread_atfork(NULL, NULL, forget_parent); }

static void watch_forks(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, add_fork_handler);
}

static size_t address_space_part(void) {
  struct rlimit limit;
  return getrlimit(RLIMIT_AS, &limit) == 0 ? limit.rlim_cur / ADDRESS_SPACE_PARTS : SIZE_MAX;
}

/* A seccomp filter may deny the call, and sysconf would then return an arbitrary number. */
static size_t machine_bytes(void) {
  const size_t assumed_bytes = (size_t)64 << 30;
  struct sysinfo machine;
  return sysinfo(&machine) == 0 ? (size_t)machine.totalram * machine.mem_unit : assumed_bytes;
}

/* The arena is as large as the machine's memory, within the limits on file size and address
 * space. */
static size_t choose_size(size_t page) {
  size_t bytes = machine_bytes();
  struct rlimit limit;
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < bytes) bytes = limit.rlim_cur;
  if (address_space_part() < bytes) bytes = address_space_part();
  return bytes / page * page;
}

/* Addresses that are not in a block are inaccessible, so that a later mlockall skips them too. */
static bool open_arena(size_t page, struct error_text *reason) {
  watch_forks();
  size_t bytes = choose_size(page);
  int descriptor =
      ABOVE_STANDARD_STREAMS(memfd_create("mccl-buffers", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  struct stat status;
  void *base = NULL;
  if (descriptor >= 0 && ftruncate(descriptor, (off_t)bytes) == 0 &&
      fcntl(descriptor, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0 &&
      fstat(descriptor, &status) == 0)
    base = map_sparse(bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (!base) {
    error_text_from_errno(reason, "make shared memory");
    if (descriptor >= 0) close(descriptor);
    return false;
  }
  arena.bytes = bytes;
  arena.inode = status.st_ino;
  arena.descriptor = descriptor;
  arena.base = base;
  return true;
}

static void unmap_block(size_t offset, size_t bytes) {
  char *start = arena.base + offset;
  munlock(start, bytes);
  mprotect(start, bytes, PROT_NONE);
  fallocate(arena.descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset,
            (off_t)bytes);
}

/* A block is a new mapping, so it is locked if the program has asked for that. */
static bool map_block(size_t offset, size_t bytes, struct error_text *reason) {
  char *start = arena.base + offset;
  if (TEMP_FAILURE_RETRY(fallocate(arena.descriptor, 0, (off_t)offset, (off_t)bytes)) != 0)
    return error_text_from_errno(reason, "allocate shared memory");
  if (mmap(start, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, arena.descriptor,
           (off_t)offset) == MAP_FAILED) {
    if (errno == EAGAIN)
      error_text_set(reason, "cannot lock %zu more bytes, as mlockall demands: raise `ulimit -l`",
                     bytes);
    else
      error_text_from_errno(reason, "map shared memory");
    unmap_block(offset, bytes);
    return false;
  }
  madvise(start, bytes, MADV_DONTFORK);
  madvise(start, bytes, MADV_DONTDUMP);
  return true;
}

static void *take_first_gap(size_t bytes, struct error_text *reason) {
  size_t offset = 0;
  struct block **next = &arena.blocks;
  for (; *next && (*next)->offset - offset < bytes; next = &(*next)->next)
    offset = (*next)->offset + (*next)->bytes;
  if (bytes > arena.bytes - offset) {
    error_text_set(reason, "%zu more bytes do not fit in the %zu that this process can share%s",
                   bytes, arena.bytes,
                   arena.bytes < machine_bytes() ? ": raise `ulimit -v` or `ulimit -f`" : "");
    return NULL;
  }
  struct block *block = malloc(sizeof *block);
  if (!block) error_text_set(reason, "out of memory");
  if (!block || !map_block(offset, bytes, reason)) {
    free(block);
    return NULL;
  }
  *block = (struct block){*next, offset, bytes};
  *next = block;
  return arena.base + offset;
}

void *arena_allocate(size_t bytes, struct error_text *reason) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE);
  size_t pages = bytes == 0 ? 1 : (bytes - 1) / page + 1;
  pthread_mutex_lock(&lock);
  void *block =
      arena.base || open_arena(page, reason) ? take_first_gap(pages * page, reason) : NULL;
  pthread_mutex_unlock(&lock);
  return block;
}

bool arena_release(void *start) {
  pthread_mutex_lock(&lock);
  struct block **next = &arena.blocks;
  while (*next && arena.base + (*next)->offset != start) next = &(*next)->next;
  struct block *block = *next;
  bool found = block != NULL;
  if (found) {
    *next = block->next;
    unmap_block(block->offset, block->bytes);
    free(block);
  }
  pthread_mutex_unlock(&lock);
  return found;
}

struct arena_place arena_locate(const void *bytes) {
  const char *base = atomic_load_explicit(&arena.base, memory_order_acquire);
  uint64_t offset = (uintptr_t)bytes - (uintptr_t)base;
  if (!base || offset >= arena.bytes) return (struct arena_place){.descriptor = -1};
  return (struct arena_place){offset, arena.inode, arena.descriptor};
}

/* Maps only the first page. The mapping can grow without the descriptor. */
static void open_view(struct arena_view *view, int pid, struct arena_place place) {
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/fd/%d", pid, place.descriptor);
  /* In another PID namespace the path names some other file, which must not even be opened. */
  struct stat status;
  if (stat(path, &status) != 0 || !S_ISREG(status.st_mode) || status.st_ino != place.inode) return;
  int descriptor = ABOVE_STANDARD_STREAMS(open(path, O_RDONLY | O_CLOEXEC));
  if (descriptor < 0) return;
  size_t page = (size_t)sysconf(_SC_PAGESIZE);
  void *base = NULL;
  int seals = fcntl(descriptor, F_GET_SEALS);
  if (seals >= 0 && (seals & F_SEAL_SHRINK))
    base = map_sparse(page, PROT_READ, MAP_SHARED, descriptor, 0);
  close(descriptor);
  if (!base) return;
  watch_forks();
  view->base = base;
  view->bytes = page;
  view->arena_bytes = (size_t)status.st_size;
  viewed_bytes += page;
}

/* Grows by a quarter more than is needed, because each remap costs time in proportion to its
 * size. */
static bool grow_view(struct arena_view *view, size_t needed_bytes) {
  if (needed_bytes > view->arena_bytes) return false;
  size_t page = (size_t)sysconf(_SC_PAGESIZE);
  size_t bytes = (needed_bytes + needed_bytes / 4 + page - 1) / page * page;
  if (bytes > view->arena_bytes) bytes = view->arena_bytes;
  size_t added = bytes - view->bytes;
  void *base = MAP_FAILED;
  if (atomic_fetch_add(&viewed_bytes, added) + added <= address_space_part())
    base = mremap((void *)view->base, view->bytes, bytes, MREMAP_MAYMOVE);
  if (base == MAP_FAILED) {
    viewed_bytes -= added;
    return false;
  }
  view->base = base;
  view->bytes = bytes;
  return true;
}

const void *arena_view_at(struct arena_view *view, int pid, struct arena_place place,
                          size_t bytes) {
  if (!view->tried) open_view(view, pid, place);
  view->tried = true;
  size_t end = place.offset + bytes;
  return view->base && (end <= view->bytes || grow_view(view, end)) ? view->base + place.offset
                                                                    : NULL;
}

void arena_view_close(struct arena_view *view) {
  if (view->base) munmap((void *)view->base, view->bytes);
  viewed_bytes -= view->bytes;
}
