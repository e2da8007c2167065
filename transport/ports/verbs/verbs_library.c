#include "transport/ports/verbs/verbs_library.h"

#include <dlfcn.h>
#include <pthread.h>

struct verbs_library ibv;

static struct error_text failure;

static void *find(void *library, const char *symbol) {
  void *function = dlsym(library, symbol);
  if (!function)
    error_text_set(&failure, "libibverbs lacks %s: install rdma-core 35 or later", symbol);
  return function;
}

static void load(void) {
  void *library = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library) {
    error_text_set(
        &failure,
        "libibverbs cannot be loaded (%s): install rdma-core (on Debian, libibverbs1 and "
        "ibverbs-providers)",
        dlerror());
    return;
  }
#define VERBS_FIND(member, symbol) ibv.member = find(library, #symbol);
  VERBS_FUNCTIONS(VERBS_FIND)
#undef VERBS_FIND
  if (failure.text[0]) return;
  /* Before Linux 5.12, copy-on-write after a fork could replace pages that the device is using.
   * This call fails only if the program has already registered memory without it, in which case the
   * program cannot fork safely anyway. */
  if (ibv.is_fork_initialized() == IBV_FORK_DISABLED) ibv.fork_init();
}

bool verbs_library_load(struct error_text *reason) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load);
  if (failure.text[0]) *reason = failure;
  return !failure.text[0];
}
