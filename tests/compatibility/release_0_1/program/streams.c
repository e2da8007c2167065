/* Sends and receives, groups, streams and semaphores. */
#include "program.h"

void use_point_to_point(mcclComm_t comm, int rank) {
  int next = (rank + 1) % RANKS;
  int previous = (rank + RANKS - 1) % RANKS;
  int received[4] = {0};
  OK(mcclGroupStart());
  OK(mcclSend(&rank, 1, mcclInt, next, comm, NULL));
  OK(mcclRecv(received, 1, mcclInt, previous, comm, NULL));
  OK(mcclGroupEnd());
  EXPECT(received[0] == previous);

  const int sent[2] = {rank, 99};
  mcclRecvStatus_t initial = MCCL_RECV_STATUS_INITIALIZER;
  mcclRecvStatus_t *status = guarded(&initial, sizeof initial);
  OK(mcclGroupStart());
  OK(mcclSendTagged(sent, 2, mcclInt, previous, 7, comm, NULL));
  OK(mcclRecvTagged(received, 4, mcclInt, MCCL_ANY_SOURCE, 7, status, comm, NULL));
  OK(mcclGroupEnd());
  EXPECT_ARRAY(received, int, next, 99, 0, 0);
  EXPECT(status->source == next && status->tag == 7 && status->count == 2);
}

static void increment(void *value) { ++*(int *)value; }

void use_streams(mcclComm_t comm, int rank) {
  mcclStream_t stream;
  mcclSemaphore_t start;
  mcclSemaphore_t done;
  uint64_t value = 0;
  OK(mcclStreamCreate(&stream));
  OK(mcclSemaphoreCreate(&start, 1));
  OK(mcclSemaphoreCreate(&done, 0));

  int copy = 0;
  int gathered[RANKS] = {0};
  mcclHostFn_t function = increment;
  OK(mcclStreamWaitSemaphore(stream, start, 2));
  OK(mcclMemcpyAsync(&copy, &rank, sizeof rank, stream));
  OK(mcclLaunchHostFunc(stream, function, &copy));
  OK(mcclAllGatherSignal(&copy, gathered, 1, mcclInt, done, comm, stream));
  OK(mcclStreamSignalSemaphore(stream, done, 10));

  /* The stream cannot pass its first command until `start` gets a second signal. */
  EXPECT(mcclStreamQuery(stream) == mcclInProgress);
  EXPECT(mcclStreamWait(stream, 0.001) == mcclInProgress);
  EXPECT(mcclSemaphoreWait(done, 1, 0.001) == mcclTimeout);
  OK(mcclSemaphoreSignal(start, 1));
  OK(mcclSemaphoreWait(done, 10, WAIT_SECONDS));
  OK(mcclStreamWait(stream, WAIT_SECONDS));
  OK(mcclStreamSynchronize(stream));
  OK(mcclSemaphoreQuery(done, &value));
  EXPECT(value == RANKS);
  EXPECT_ARRAY(gathered, int, 1, 2, 3);

  OK(mcclSemaphoreDestroy(start));
  OK(mcclSemaphoreDestroy(done));
  OK(mcclStreamDestroy(stream));
}
