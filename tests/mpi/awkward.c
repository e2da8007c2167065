/* Legal MPI programs that a careless layer gets wrong. */
#include <dirent.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <unistd.h>

#include "tests/mpi/check.h"

#define WORLD MPI_COMM_WORLD

static void check_sum(MPI_Comm comm, int salt) {
  int sum = rank_in(comm) + salt, ranks = size_of(comm);
  MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comm);
  CHECK(sum == ranks * (ranks - 1) / 2 + ranks * salt);
}

/* The send finishes only if the receiver's MPI makes progress inside the barrier. On a new
 * communicator, that is while the layer sets it up. */
static void pending_receive(void) {
  static char large[1 << 22];
  int rank = rank_in(WORLD);
  for (int i = 0; i < 20; i++) {
    MPI_Comm comm = WORLD;
    if (i % 2) MPI_Comm_dup(WORLD, &comm);
    MPI_Request request = MPI_REQUEST_NULL;
    large[sizeof large - 1] = (char)(rank * i);
    if (rank == 0) MPI_Irecv(large, sizeof large, MPI_BYTE, 1, 0, WORLD, &request);
    if (rank == 1) usleep(3000);
    if (rank == 1) MPI_Ssend(large, sizeof large, MPI_BYTE, 0, 0, WORLD);
    MPI_Barrier(comm);
    MPI_Wait(&request, MPI_STATUS_IGNORE); // NOLINT(clang-analyzer-optin.mpi.MPI-Checker)
    CHECK(rank > 1 || large[sizeof large - 1] == i);
    if (i % 2) MPI_Comm_free(&comm);
  }
}

/* Rank 0 only waits in a barrier while the others count in its window. */
static void passive_target(void) {
  enum { ADDITIONS = 2000 };
  int *counter, one = 1, old;
  MPI_Win window;
  MPI_Win_allocate(sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &counter, &window);
  *counter = 0;
  MPI_Barrier(WORLD);
  for (int i = 0; i < ADDITIONS && rank_in(WORLD) != 0; i++) {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
    MPI_Fetch_and_op(&one, &old, MPI_INT, 0, 0, MPI_SUM, window);
    MPI_Win_unlock(0, window);
  }
  MPI_Barrier(WORLD);
  MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank_in(WORLD), 0, window);
  CHECK(rank_in(WORLD) != 0 || *counter == ADDITIONS * (size_of(WORLD) - 1));
  MPI_Win_unlock(rank_in(WORLD), window);
  MPI_Win_free(&window);
}

static int count_entries(const char *folder) {
  DIR *listing = opendir(folder);
  int count = 0;
  while (readdir(listing)) count++;
  closedir(listing);
  return count;
}

static MPI_Comm make_communicator(int kind) {
  int rank = rank_in(WORLD), ranks = size_of(WORLD);
  MPI_Comm comm;
  MPI_Request request;
  if (kind % 5 == 0) MPI_Comm_dup(WORLD, &comm);
  if (kind % 5 == 1) MPI_Comm_split(WORLD, 0, (rank + kind) % ranks, &comm);
  if (kind % 5 == 2) MPI_Comm_split(WORLD, rank == kind % ranks, -rank, &comm);
  if (kind % 5 == 3) MPI_Cart_create(WORLD, 1, &ranks, (int[]){1}, 1, &comm);
  if (kind % 5 == 4) {
    MPI_Comm_idup(WORLD, &comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE); // NOLINT(clang-analyzer-optin.mpi.MPI-Checker)
  }
  return comm;
}

/* Ranks free them in different orders, as a garbage collector does, and leave some to the end. */
static void many_communicators(void) {
  enum { ALIVE = 25, ROUNDS = 4 };
  int threads = 0, descriptors = 0;
  for (int round = 0; round < ROUNDS; round++) {
    MPI_Comm comms[ALIVE];
    for (int i = 0; i < ALIVE; i++) check_sum(comms[i] = make_communicator(i + round), i);
    for (int i = 0; i < ALIVE; i++) check_sum(comms[i], round);
    for (int i = 0; i < ALIVE && round < ROUNDS - 1; i++)
      MPI_Comm_free(&comms[(i + round * rank_in(WORLD)) % ALIVE]);
    if (round > 0) continue;
    threads = count_entries("/proc/self/task");
    descriptors = count_entries("/proc/self/fd");
  }
  CHECK(count_entries("/proc/self/task") == threads);
  CHECK(count_entries("/proc/self/fd") == descriptors);
}

static void *use_own_communicators(void *argument) {
  MPI_Comm parent = *(MPI_Comm *)argument, child;
  int salt = (int)((uintptr_t)argument / sizeof(MPI_Comm) % 4), root = 0;
  MPI_Bcast(&salt, 1, MPI_INT, root, parent);
  MPI_Datatype spaced;
  MPI_Type_vector(2, 1, 2, MPI_INT, &spaced);
  spaced = committed(spaced);
  for (int i = 0; i < 20; i++) {
    MPI_Comm_dup(parent, &child);
    for (int j = 0; j < 20; j++) {
      int value = rank_in(child) == root ? salt * j : -1, values[] = {value, -1, value};
      MPI_Bcast(values, 1, spaced, root, child);
      CHECK(values[0] == salt * j && values[1] == -1 && values[2] == salt * j);
      check_sum(child, salt);
    }
    MPI_Comm_free(&child);
  }
  MPI_Type_free(&spaced);
  return NULL;
}

static void threads(void) {
  enum { THREADS = 3 };
  MPI_Comm comms[THREADS];
  pthread_t started[THREADS];
  for (int i = 0; i < THREADS; i++) MPI_Comm_dup(WORLD, &comms[i]);
  for (int i = 0; i < THREADS; i++) {
    int own = (i + rank_in(WORLD)) % THREADS;
    pthread_create(&started[i], NULL, use_own_communicators, &comms[own]);
  }
  for (int i = 0; i < THREADS; i++) pthread_join(started[i], NULL);
}

/* These values round differently in each order. The sum must be that in rank order, at any count,
 * and from a communicator's first call on. */
static void same_bits(void) {
  static float values[1 << 18];
  const float inputs[] = {1e8F, 1.5F, -1e8F, 0.25F};
  float expected = 0;
  for (int rank = 0; rank < size_of(WORLD); rank++) expected += inputs[rank % LENGTH(inputs)];
  MPI_Comm comm;
  MPI_Comm_dup(WORLD, &comm);
  for (int count = 1; count <= LENGTH(values); count *= 4) {
    for (int i = 0; i < count; i++) values[i] = inputs[rank_in(comm) % LENGTH(inputs)];
    MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_FLOAT, MPI_SUM, comm);
    for (int i = 0; i < count; i++) CHECK(values[i] == expected);
  }
}

static void add_ints(void *in, void *inout, int *count, MPI_Datatype *type) {
  (void)type;
  for (int i = 0; i < *count; i++) ((int *)inout)[i] += ((int *)in)[i];
}

/* One call for each reason, with one that MCCL takes while a non-blocking one is under way. */
static void passed_on(void) {
  int rank = rank_in(WORLD), ranks = size_of(WORLD), one = 1, sum;
  MPI_Op add;
  MPI_Op_create(add_ints, 1, &add);
  MPI_Allreduce(&one, &sum, 1, MPI_INT, add, WORLD);
  CHECK(sum == ranks);
  int pair[] = {-rank, rank};
  MPI_Allreduce(MPI_IN_PLACE, pair, 1, MPI_2INT, MPI_MINLOC, WORLD);
  CHECK(pair[1] == ranks - 1);
  long double wide = 1;
  MPI_Allreduce(MPI_IN_PLACE, &wide, 1, MPI_LONG_DOUBLE, MPI_SUM, WORLD);
  CHECK(wide == ranks);
  MPI_Scan(&one, &sum, 1, MPI_INT, MPI_SUM, WORLD);
  CHECK(sum == rank + 1);
  check_sum(MPI_COMM_SELF, 1);

  MPI_Comm half, inter;
  MPI_Comm_split(WORLD, rank % 2, rank, &half);
  MPI_Intercomm_create(half, 0, WORLD, 1 - rank % 2, 0, &inter);
  MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, inter);
  CHECK(sum == ranks - size_of(half));

  MPI_Request request;
  MPI_Iallreduce(&one, &sum, 1, MPI_INT, MPI_SUM, WORLD, &request);
  check_sum(WORLD, 2);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  CHECK(sum == ranks);
}

/* Types with absolute addresses and with padding, and what the MPIs themselves get wrong. */
static void odd_types(void) {
  int rank = rank_in(WORLD), ranks = size_of(WORLD), number = rank + 5;
  double real = rank + 0.5;
  MPI_Aint addresses[2];
  MPI_Get_address(&real, &addresses[0]);
  MPI_Get_address(&number, &addresses[1]);
  MPI_Datatype type;
  MPI_Type_create_struct(2, (int[]){1, 1}, addresses, (MPI_Datatype[]){MPI_DOUBLE, MPI_INT}, &type);
  struct {
    double real;
    int number;
  } pairs[4];
  CHECK(ranks <= LENGTH(pairs));
  MPI_Allgather(MPI_BOTTOM, 1, committed(type), pairs, 1, MPI_DOUBLE_INT, WORLD);
  for (int i = 0; i < ranks; i++) CHECK(pairs[i].real == i + 0.5 && pairs[i].number == i + 5);

  MPI_Type_contiguous(0, MPI_INT, &type);
  MPI_Bcast(NULL, rank ? 0 : 7, rank ? MPI_INT : committed(type), 0, WORLD);

  uint32_t largest = rank ? 1 : UINT32_MAX;
  MPI_Allreduce(MPI_IN_PLACE, &largest, 1, MPI_UINT32_T, MPI_MAX, WORLD);
  CHECK(largest == UINT32_MAX);

  int values[] = {1, 7, 2};
  MPI_Type_vector(2, 1, 2, MPI_INT, &type);
  MPI_Allreduce(MPI_IN_PLACE, values, rank ? 2 : 1, rank ? MPI_INT : committed(type), MPI_SUM,
                WORLD);
  CHECK(values[0] == ranks && values[rank ? 1 : 2] == 2 + 7 * (ranks - 1));
}

/* The standard forbids these, but programs that do it run on some MPIs. In the rooted calls only
 * one rank's buffers overlap. */
static void overlapping_buffers(void) {
  int rank = rank_in(WORLD), values[] = {rank, 10 + rank, -1}, both[] = {7, 7}, out[3];
  CHECK(size_of(WORLD) == 2);
  MPI_Allgatherv(both, 2, MPI_INT, out, (int[]){2, 2}, (int[]){0, 1}, MPI_INT, WORLD);
  CHECK(out[0] == 7 && out[1] == 7 && out[2] == 7);
  MPI_Allreduce(values, values + 1, 2, MPI_INT, MPI_SUM, WORLD);
  CHECK(values[0] == rank && values[1] == 1 && values[2] == 21);
  MPI_Gather(values, 1, MPI_INT, values, 1, MPI_INT, 1, WORLD);
  CHECK(values[0] == 0 && values[1] == 1);
  values[rank] += 5;
  MPI_Scatter(values, 1, MPI_INT, values, 1, MPI_INT, 1, WORLD);
  CHECK(values[0] == 6 * rank);
  check_sum(WORLD, 1);
}

/* The root's one element has more bytes than an int can count, and has a gap. */
static void huge_element(void) {
  enum { HALF = (1 << 28) + 3 };
  int rank = rank_in(WORLD), *values = calloc(2 * (size_t)HALF + 1, sizeof *values);
  CHECK(values);
  MPI_Datatype type;
  MPI_Type_vector(2, HALF, HALF + 1, MPI_INT, &type);
  if (rank == 0) values[HALF - 1] = 1, values[HALF + 1] = 2, values[2 * HALF] = 3;
  MPI_Bcast(values, rank ? 2 * HALF : 1, rank ? MPI_INT : committed(type), 0, WORLD);
  CHECK(rank == 0 || (values[HALF - 1] == 1 && values[HALF] == 2 && values[2 * HALF - 1] == 3));
  free(values);
}

static int sum_while_finalizing(MPI_Comm comm, int key, void *attribute, void *state) {
  (void)comm, (void)key, (void)attribute, (void)state;
  check_sum(WORLD, 3);
  check_sum(MPI_COMM_SELF, 3);
  return MPI_SUCCESS;
}

/* Libraries clean up from such callbacks. */
static void finalize_callback(void) {
  int key;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, sum_while_finalizing, &key, NULL);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
}

static int sum_while_freeing(MPI_Comm comm, int key, void *attribute, void *state) {
  (void)key, (void)attribute, (void)state;
  check_sum(comm, 4);
  return MPI_SUCCESS;
}

/* The communicator's first collective comes before the attribute is set, after it, or not before
 * the callback. */
static void free_callback(void) {
  int key;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, sum_while_freeing, &key, NULL);
  for (int i = 0; i < 12; i++) {
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    if (i % 3 == 0) check_sum(comm, i);
    MPI_Comm_set_attr(comm, key, NULL);
    if (i % 3 == 1) check_sum(comm, i);
    (i % 2 ? MPI_Comm_free : MPI_Comm_disconnect)(&comm);
    CHECK(comm == MPI_COMM_NULL);
  }
}

/* The root is in MPI_Finalize before the others receive, and they go on to a new communicator. */
static void early_root(void) {
  int rank = rank_in(WORLD), value = rank ? 0 : 42;
  MPI_Comm others;
  MPI_Comm_split(WORLD, rank == 0, 0, &others);
  if (rank != 0) sleep(2);
  MPI_Bcast(&value, 1, MPI_INT, 0, WORLD);
  CHECK(value == 42);
  check_sum(others, 0);
}

/* Programs that were written for NCCL broadcast a unique id in the middle of a group. */
static void inside_mccl_group(void) {
  int (*start)(void) = (int (*)(void))dlsym(RTLD_DEFAULT, "mcclGroupStart");
  int (*end)(void) = (int (*)(void))dlsym(RTLD_DEFAULT, "mcclGroupEnd");
  CHECK(start && end && start() == 0);
  check_sum(WORLD, 1);
  check_sum(make_communicator(0), 2);
  overlapping_buffers();
  CHECK(end() == 0);
}

static void one_sum(void) { check_sum(WORLD, 1); }

int main(int argc, char **argv) {
  static const struct scene scenes[] = {
      {"pending_receive", pending_receive},
      {"passive_target", passive_target},
      {"many_communicators", many_communicators},
      {"threads", threads},
      {"same_bits", same_bits},
      {"passed_on", passed_on},
      {"odd_types", odd_types},
      {"overlapping_buffers", overlapping_buffers},
      {"huge_element", huge_element},
      {"finalize_callback", finalize_callback},
      {"free_callback", free_callback},
      {"early_root", early_root},
      {"inside_mccl_group", inside_mccl_group},
      {"one_sum", one_sum},
  };
  return run_scene(argc, argv, scenes, LENGTH(scenes));
}
