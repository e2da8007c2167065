/* What the MPI test programs share. */
#ifndef TESTS_MPI_CHECK_H
#define TESTS_MPI_CHECK_H

#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

#define CHECK(condition)                                                                           \
  do {                                                                                             \
    if (!(condition)) fail(__FILE__, __LINE__, #condition);                                        \
  } while (0)

static inline _Noreturn void fail(const char *file, int line, const char *text) {
  fprintf(stderr, "%s:%d: failed: %s\n", file, line, text);
  PMPI_Abort(MPI_COMM_WORLD, 1);
  abort();
}

static inline int rank_in(MPI_Comm comm) {
  int rank;
  MPI_Comm_rank(comm, &rank);
  return rank;
}

static inline int size_of(MPI_Comm comm) {
  int ranks;
  MPI_Comm_size(comm, &ranks);
  return ranks;
}

static inline MPI_Datatype committed(MPI_Datatype type) {
  MPI_Type_commit(&type);
  return type;
}

struct scene {
  const char *name;
  void (*run)(void);
};

/* Runs the scene that the program's argument names. */
static inline int run_scene(int argc, char **argv, const struct scene *scenes, int count) {
  int provided;
  bool has_threads = argc > 1 && strcmp(argv[1], "threads") == 0;
  MPI_Init_thread(&argc, &argv, has_threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
  CHECK(!has_threads || provided == MPI_THREAD_MULTIPLE);
  int chosen = 0;
  while (chosen < count && argc > 1 && strcmp(argv[1], scenes[chosen].name) != 0) chosen++;
  CHECK(argc > 1 && chosen < count);
  scenes[chosen].run();
  return MPI_Finalize();
}

#endif
