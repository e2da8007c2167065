/* A program that has closed its standard streams, and prints all the same. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/support/bulk.h"
#include "tests/support/job.h"

enum { STREAMS = 3, ALL_STREAMS = 7, OUTPUT_ONLY = 2 };

static atomic_bool stopping, found_open;
static int saved[STREAMS];

static void close_streams(long which) {
  for (int stream = 0; stream < STREAMS; stream++)
    saved[stream] = which >> stream & 1 ? fcntl(stream, F_DUPFD_CLOEXEC, STREAMS) : -1;
  for (int stream = 0; stream < STREAMS; stream++)
    if (saved[stream] >= 0) close(stream);
}

/* Returns whether all were still closed. */
static bool restore_streams(void) {
  bool closed = true;
  for (int stream = 0; stream < STREAMS; stream++) {
    if (saved[stream] < 0) continue;
    closed &= fcntl(stream, F_GETFD) < 0;
    dup2(saved[stream], stream);
    close(saved[stream]);
  }
  return closed;
}

/* This notices a descriptor that has a stream's number even for a moment. */
static void *print_all_the_time(void *unused) {
  while (!stopping)
    for (int stream = 0; stream < STREAMS; stream++)
      if (saved[stream] >= 0 && (write(stream, "a line of a log\n", 16) >= 0 || errno != EBADF))
        found_open = true;
  return unused;
}

static void use_everything(struct rank *self, mcclComm_t *part, void **memory) {
  if (!self->comm) OK(rank_join(self, &self->comm, NULL));
  OK(mcclCommSplit(self->comm, 0, 0, part, NULL));
  OK(mcclMemAlloc(memory, MI));
  OK(mcclAllReduce(*memory, *memory, MI, mcclUint8, mcclSum, *part, NULL));
  OK(checked_all_reduce(*part, 100 * KI, 0));
  char *report = NULL;
  OK(mcclGetInfo(&report));
  free(report);
}

static void no_descriptor_takes_a_closed_streams_number(struct rank *self) {
  setenv("MCCL_TRACE", TEXT("%s/trace.json", self->directory), 1);
  close_streams(self->job->variant);
  pthread_t printer;
  CHECK(pthread_create(&printer, NULL, print_all_the_time, NULL) == 0);
  mcclComm_t part;
  void *memory;
  use_everything(self, &part, &memory);
  stopping = true;
  pthread_join(printer, NULL);
  OK(mcclBarrier(part, NULL));
  OK(mcclCommDestroy(part));
  OK(mcclCommDestroy(self->comm));
  self->comm = NULL;
  CHECK(restore_streams());
  CHECK(!found_open);
  OK(mcclMemFree(memory));
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_MIX(no_descriptor_takes_a_closed_streams_number, .ranks = 3, .manual_start = true,
             .variant = ALL_STREAMS),
      ON_SHM(no_descriptor_takes_a_closed_streams_number, .ranks = 2, .manual_start = true,
             .variant = OUTPUT_ONLY, .settings = "MCCL_SHM_COPY_MODE=zero_copy"),
      /* These close the streams only after start-up. */
      ON_SHM_AND_UDP(no_descriptor_takes_a_closed_streams_number, .ranks = 2,
                     .variant = ALL_STREAMS),
  };
  return RUN_TESTS(tests, argc, argv);
}
