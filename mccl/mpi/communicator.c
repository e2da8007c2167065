#include "mccl/mpi/communicator.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* Spares are limited, because each holds about as much memory as a split. */
enum { MOST_SPARES = 16 };

TAILQ_HEAD(communicator_list, communicator);

/* Stands for every communicator while the layer takes no calls. */
static struct communicator unused = {.route = ROUTE_NOT_RUNNING};
static struct communicator invalid = {.route = ROUTE_INVALID_ARGUMENT};
static struct communicator *world;
static int record_key;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the lists */
static struct communicator_list in_use = TAILQ_HEAD_INITIALIZER(in_use);
static struct communicator_list spares = TAILQ_HEAD_INITIALIZER(spares); /* newest first */

/* The communicators that this thread is freeing. Their attributes can neither be read nor set
 * safely, since the MPI is deleting them. */
static _Thread_local struct freeing {
  MPI_Comm comm;
  struct communicator *record; /* It may be NULL. */
  struct freeing *outer;
} * freeing;

/* The MPI may hold its own locks meanwhile, so this must not wait for other ranks. */
static void release(struct communicator *communicator) {
  if (--communicator->holders > 0) return;
  bool becomes_spare = communicator->mccl != NULL;
  statistics_add(ROUTE_MCCL, communicator->calls);
  pthread_mutex_lock(&lock);
  TAILQ_REMOVE(&in_use, communicator, listed);
  if (becomes_spare) TAILQ_INSERT_HEAD(&spares, communicator, listed);
  pthread_mutex_unlock(&lock);
  if (!becomes_spare) free(communicator);
}

static int on_free(MPI_Comm comm, int key, void *attribute, void *state) {
  (void)comm, (void)key, (void)state;
  release(attribute);
  return MPI_SUCCESS;
}

void communicator_start(enum route route) {
  unused.route = route;
  if (route != ROUTE_MCCL) return;
  PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_free, &record_key, NULL);
  world = communicator_of(MPI_COMM_WORLD);
}

static void destroy_all(struct communicator_list *list) {
  for (struct communicator *next, *each = TAILQ_FIRST(list); each; each = next) {
    next = TAILQ_NEXT(each, listed);
    mcclCommDestroy(each->mccl);
    free(each);
  }
  TAILQ_INIT(list);
}

void communicator_stop(void) {
  bool was_running = unused.route == ROUTE_MCCL;
  unused.route = ROUTE_NOT_RUNNING;
  world = NULL;
  if (!was_running) return;
  /* These records belong to the MPI's communicators, which the program may still free. */
  struct communicator *each;
  TAILQ_FOREACH(each, &in_use, listed) {
    mcclCommDestroy(each->mccl);
    statistics_add(ROUTE_MCCL, each->calls);
    each->mccl = NULL;
    each->calls = 0;
  }
  destroy_all(&spares);
  PMPI_Comm_free_keyval(&record_key);
}

/* If one member is from another MPI_COMM_WORLD, then every member finds such a one. */
static enum route find_world_ranks(MPI_Comm comm, struct communicator *communicator) {
  int ranks[MCCL_MAX_RANKS];
  if (communicator->ranks > MCCL_MAX_RANKS) return ROUTE_OUTSIDE_WORLD;
  for (int rank = 0; rank < communicator->ranks; rank++) ranks[rank] = rank;
  MPI_Group group, world_group;
  PMPI_Comm_group(comm, &group);
  PMPI_Comm_group(MPI_COMM_WORLD, &world_group);
  PMPI_Group_translate_ranks(group, communicator->ranks, ranks, world_group,
                             communicator->world_ranks);
  PMPI_Group_free(&group);
  PMPI_Group_free(&world_group);
  for (int rank = 0; rank < communicator->ranks; rank++)
    if (communicator->world_ranks[rank] == MPI_UNDEFINED) return ROUTE_OUTSIDE_WORLD;
  return ROUTE_MCCL;
}

__attribute__((noinline)) static struct communicator *make_record(MPI_Comm comm) {
  int ranks, is_inter;
  PMPI_Comm_size(comm, &ranks);
  PMPI_Comm_test_inter(comm, &is_inter);
  struct communicator *made = calloc(1, sizeof *made + (size_t)ranks * sizeof *made->world_ranks);
  if (!made) return NULL;
  made->ranks = ranks;
  made->holders = 1;
  PMPI_Comm_rank(comm, &made->rank);
  made->route = is_inter     ? ROUTE_INTERCOMMUNICATOR
                : ranks == 1 ? ROUTE_ONE_RANK
                             : find_world_ranks(comm, made);
  pthread_mutex_lock(&lock);
  TAILQ_INSERT_HEAD(&in_use, made, listed);
  pthread_mutex_unlock(&lock);
  return made;
}

static bool is_null(MPI_Comm comm) { return comm == MPI_COMM_NULL || !comm; }

struct communicator *communicator_of(MPI_Comm comm) {
  /* MPI_Finalize may be deleting this communicator's attributes, so it gets none. */
  static struct communicator self = {.route = ROUTE_ONE_RANK};
  if (comm == MPI_COMM_WORLD && world) return world;
  if (unused.route != ROUTE_MCCL) return &unused;
  if (comm == MPI_COMM_SELF) return &self;
  if (is_null(comm)) return &invalid;
  for (struct freeing *each = freeing; each; each = each->outer)
    if (each->comm == comm) return each->record ? each->record : (each->record = make_record(comm));
  struct communicator *found;
  int is_known;
  if (PMPI_Comm_get_attr(comm, record_key, &found, &is_known) != MPI_SUCCESS) return &invalid;
  if (is_known) return found;
  found = make_record(comm);
  if (found) PMPI_Comm_set_attr(comm, record_key, found);
  return found;
}

int communicator_free(MPI_Comm *comm, int (*free_comm)(MPI_Comm *)) {
  if (unused.route != ROUTE_MCCL || !comm || is_null(*comm)) return free_comm(comm);
  struct freeing own = {.comm = *comm, .outer = freeing};
  int is_known;
  int code = PMPI_Comm_get_attr(*comm, record_key, &own.record, &is_known);
  if (code != MPI_SUCCESS) return code;
  if (is_known)
    own.record->holders++;
  else
    own.record = NULL;
  freeing = &own;
  code = free_comm(comm);
  freeing = own.outer;
  if (own.record) release(own.record);
  return code;
}

static bool have_same_members(const struct communicator *a, const struct communicator *b) {
  return a->ranks == b->ranks &&
         memcmp(a->world_ranks, b->world_ranks, (size_t)a->ranks * sizeof *a->world_ranks) == 0;
}

mcclComm_t communicator_take_spare(struct communicator *communicator) {
  mcclComm_t taken = NULL;
  struct communicator_list ended = TAILQ_HEAD_INITIALIZER(ended);
  int kept = 0;
  pthread_mutex_lock(&lock);
  for (struct communicator *next, *spare = TAILQ_FIRST(&spares); spare; spare = next) {
    next = TAILQ_NEXT(spare, listed);
    mcclResult_t failure = mcclSuccess;
    mcclCommGetAsyncError(spare->mccl, &failure);
    if (failure == mcclSuccess && !taken && have_same_members(spare, communicator)) {
      taken = spare->mccl;
      communicator->id = spare->id;
      spare->mccl = NULL;
    } else if (failure == mcclSuccess && ++kept <= MOST_SPARES) {
      continue;
    }
    TAILQ_REMOVE(&spares, spare, listed);
    TAILQ_INSERT_TAIL(&ended, spare, listed);
  }
  pthread_mutex_unlock(&lock);
  destroy_all(&ended);
  return taken;
}
