/* Wrong MPI programs. Where a rank gets an error back, it prints the message. */
#include <unistd.h>

#include "tests/mpi/check.h"

#define WORLD MPI_COMM_WORLD

enum { OWN_CLASS = -1 };

static void expect_error(int code, int expected_class) {
  char message[MPI_MAX_ERROR_STRING];
  int error_class, length;
  MPI_Error_class(code, &error_class);
  MPI_Error_string(code, message, &length);
  dprintf(STDOUT_FILENO, "%s\n", message); /* One write keeps the ranks' lines apart. */
  CHECK(code != MPI_SUCCESS);
  CHECK(expected_class == OWN_CLASS ? strstr(message, "MCCL") != NULL
                                    : error_class == expected_class);
}

static int reduce_unequal_counts(MPI_Comm comm) {
  int values[2] = {0};
  return MPI_Allreduce(MPI_IN_PLACE, values, rank_in(comm) == 1 ? 2 : 1, MPI_INT, MPI_SUM, comm);
}

static void fatal_mismatch(void) { reduce_unequal_counts(WORLD); }

static int handled;

static void count_error(MPI_Comm *comm, int *code, ...) {
  (void)comm, (void)code;
  handled++;
}

/* Only that communicator fails, and a new one with its members does not inherit the failure. */
static void handled_mismatch(void) {
  MPI_Comm comm;
  MPI_Errhandler handler;
  MPI_Comm_dup(WORLD, &comm);
  MPI_Comm_set_name(comm, "solver");
  MPI_Comm_create_errhandler(count_error, &handler);
  MPI_Comm_set_errhandler(comm, handler);
  expect_error(reduce_unequal_counts(comm), OWN_CLASS);
  CHECK(handled == 1);
  MPI_Comm_free(&comm);
  MPI_Comm_dup(WORLD, &comm);
  MPI_Barrier(comm);
  MPI_Barrier(WORLD);
}

static void bad_arguments(void) {
  int values[16] = {0};
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
  expect_error(MPI_Bcast(values, -1, MPI_INT, 0, WORLD), MPI_ERR_COUNT);
  expect_error(MPI_Bcast(values, 1, MPI_DATATYPE_NULL, 0, WORLD), MPI_ERR_TYPE);
  expect_error(MPI_Bcast(values, 1, MPI_INT, size_of(WORLD), WORLD), MPI_ERR_ROOT);
  expect_error(MPI_Bcast(NULL, 1, MPI_INT, 0, WORLD), OWN_CLASS);
  expect_error(MPI_Barrier(MPI_COMM_NULL), MPI_ERR_COMM);
  expect_error(MPI_Allreduce(values, values + 1, 1, MPI_INT, MPI_OP_NULL, WORLD), MPI_ERR_OP);
  expect_error(MPI_Allreduce(values, values + 1, 1, MPI_FLOAT, MPI_BXOR, WORLD), MPI_ERR_OP);
  expect_error(MPI_Allreduce(values, NULL, 2, MPI_INT, MPI_SUM, WORLD), OWN_CLASS);
  expect_error(MPI_Allgather(values, 2, MPI_INT, values + 2, 1, MPI_INT, WORLD), OWN_CLASS);
  CHECK(MPI_Barrier(WORLD) == MPI_SUCCESS);
}

/* The last rank stays away until the others have their error. */
static void wait_for_absent_rank(MPI_Comm comm) {
  int last = size_of(WORLD) - 1;
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  if (rank_in(WORLD) != last) expect_error(MPI_Barrier(comm), OWN_CLASS);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_ARE_FATAL);
}

static void absent(void) {
  MPI_Comm other;
  MPI_Comm_dup(WORLD, &other);
  wait_for_absent_rank(WORLD);
  PMPI_Barrier(other);
}

static void absent_from_first_call(void) {
  MPI_Comm comm;
  MPI_Comm_dup(WORLD, &comm);
  wait_for_absent_rank(comm);
  PMPI_Barrier(WORLD);
}

static void finalized(void) { wait_for_absent_rank(WORLD); }

int main(int argc, char **argv) {
  static const struct scene scenes[] = {
      {"fatal_mismatch", fatal_mismatch},
      {"handled_mismatch", handled_mismatch},
      {"bad_arguments", bad_arguments},
      {"absent", absent},
      {"absent_from_first_call", absent_from_first_call},
      {"finalized", finalized},
  };
  return run_scene(argc, argv, scenes, LENGTH(scenes));
}
