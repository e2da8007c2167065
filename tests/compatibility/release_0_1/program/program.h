/* A program that uses every function, enum value, macro and struct of release 0.1. It runs on three
 * ranks. Later builds must run it as it is, so do not adapt it to a change in the library. */
#ifndef RELEASE_0_1_PROGRAM_H
#define RELEASE_0_1_PROGRAM_H

#include <mccl.h>
#include <mccl_mx.h>
#include <mccl_status.h>
#include <mccl_tile.h>
#include <stdbool.h>
#include <string.h>

enum { RANKS = 3, WAIT_SECONDS = 60 };

#define LENGTH(array) (sizeof(array) / sizeof *(array))

/* Each prints the line and exits if it does not hold. */
#define EXPECT(condition) expect(condition, #condition, __FILE__, __LINE__)
#define OK(call) EXPECT((call) == mcclSuccess)
#define EXPECT_ARRAY(array, type, ...)                                                             \
  EXPECT(memcmp(array, (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__})) == 0)

void expect(bool holds, const char *text, const char *file, int line);

/* Copies a struct to the end of a page that an inaccessible page follows. A library whose version
 * of the struct has grown then faults if it reads or writes beyond the caller's size. */
void *guarded(const void *value, size_t bytes);

void use_library(void);
void use_status(mcclComm_t comm, int rank);
void use_communicators(mcclComm_t comm, int rank);
void use_recovery(mcclComm_t comm, int rank);
void use_reductions(mcclComm_t comm, int rank);
void use_collectives(mcclComm_t comm, int rank);
void use_point_to_point(mcclComm_t comm, int rank);
void use_streams(mcclComm_t comm, int rank);
void use_mx(mcclComm_t comm, int rank);
void use_tiles(mcclComm_t comm, int rank);

#endif
