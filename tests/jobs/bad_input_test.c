/* A bad argument gets a code and a sentence, and leaves the communicator usable. */
#include <math.h>
#include <string.h>

#include "tests/support/bulk.h"
#include "tests/support/job.h"

#define REFUSED(call, ...) FAILS(call, mcclInvalidArgument, __VA_ARGS__)

static int in[64], out[64];

static void null_buffers(mcclComm_t comm) {
  REFUSED(mcclAllReduce(NULL, out, 4, mcclInt, mcclSum, comm, NULL), "sendbuff", "NULL");
  REFUSED(mcclAllReduce(in, NULL, 4, mcclInt, mcclSum, comm, NULL), "recvbuff", "NULL");
  REFUSED(mcclReduce(in, NULL, 4, mcclInt, mcclSum, 0, comm, NULL), "recvbuff", "NULL");
  REFUSED(mcclBroadcast(NULL, out, 4, mcclInt, 0, comm, NULL), "sendbuff", "NULL");
  REFUSED(mcclGather(in, NULL, 4, mcclInt, 0, comm, NULL), "recvbuff", "NULL");
  REFUSED(mcclScatter(NULL, out, 4, mcclInt, 0, comm, NULL), "sendbuff", "NULL");
  REFUSED(mcclSend(NULL, 4, mcclInt, 1, comm, NULL), "NULL");
  REFUSED(mcclRecv(NULL, 4, mcclInt, 1, comm, NULL), "NULL");
  REFUSED(mcclAllGatherv(in, 1, out, NULL, NULL, mcclInt, comm, NULL), "NULL");
  REFUSED(mcclAllGatherSignal(in, out, 1, mcclInt, NULL, comm, NULL), "NULL");
}

static void overlapping_buffers(mcclComm_t comm) {
  REFUSED(mcclAllReduce(in, in + 3, 4, mcclInt, mcclSum, comm, NULL), "overlap");
  REFUSED(mcclAllReduce(in + 1, in, 4, mcclInt, mcclSum, comm, NULL), "overlap");
  REFUSED(mcclBroadcast(in, in + 1, 4, mcclInt, 0, comm, NULL), "overlap");
  REFUSED(mcclAlltoAll(in, in + 7, 4, mcclInt, comm, NULL), "overlap");
  /* In place for rank 1, but this is rank 0. */
  REFUSED(mcclAllGather(in + 4, in, 4, mcclInt, comm, NULL), "overlap");
  REFUSED(mcclReduceScatter(in, in + 4, 4, mcclInt, mcclSum, comm, NULL), "overlap");
  const size_t counts[] = {4, 4}, colliding[] = {0, 3}, other_counts[] = {4, 5};
  REFUSED(mcclAllGatherv(in, 4, out, counts, colliding, mcclInt, comm, NULL), "overlap");
  REFUSED(mcclAlltoAllv(in, counts, NULL, out, counts, colliding, mcclInt, comm, NULL), "overlap");
  REFUSED(mcclAlltoAllv(in, counts, NULL, in, other_counts, NULL, mcclInt, comm, NULL),
          "overlap|in place");
}

static void sizes_that_overflow(mcclComm_t comm) {
  const char *const too_large = "overflow|too large|more than";
  REFUSED(mcclAllReduce(in, out, SIZE_MAX / 4 + 2, mcclInt, mcclSum, comm, NULL), too_large);
  REFUSED(mcclAllReduce(in, in, SIZE_MAX, mcclInt8, mcclSum, comm, NULL), too_large);
  REFUSED(mcclAllGather(in, out, SIZE_MAX / 8 + 2, mcclInt, comm, NULL), too_large);
  REFUSED(mcclAlltoAll(in, out, SIZE_MAX / 2 + 2, mcclInt8, comm, NULL), too_large);
  REFUSED(mcclSend(in, SIZE_MAX / 8 + 2, mcclInt64, 1, comm, NULL), too_large);
  const size_t counts[] = {1, 1}, far[] = {0, SIZE_MAX}, huge[] = {1, SIZE_MAX};
  REFUSED(mcclAllGatherv(in, 1, out, counts, far, mcclInt, comm, NULL), too_large);
  REFUSED(mcclAllGatherv(in, 1, out, huge, NULL, mcclInt8, comm, NULL), too_large);
}

static void unknown_types_operators_and_ranks(mcclComm_t comm) {
  REFUSED(mcclAllReduce(in, out, 4, (mcclDataType_t)57, mcclSum, comm, NULL), "type", "57");
  REFUSED(mcclAllGather(in, out, 0, mcclNumTypes, comm, NULL), "type", "12");
  REFUSED(mcclSend(in, 4, (mcclDataType_t)-1, 1, comm, NULL), "type");
  REFUSED(mcclAllReduce(in, out, 4, mcclInt, (mcclRedOp_t)58, comm, NULL), "op", "58");
  REFUSED(mcclAllReduce(in, out, 4, mcclInt, mcclMaxRedOp, comm, NULL), "op");
  REFUSED(mcclAllReduce(in, out, 4, mcclFloat, mcclBitXor, comm, NULL), "float32", "xor");
  REFUSED(mcclBcast(in, 4, mcclInt, 2, comm, NULL), "root", "2");
  REFUSED(mcclReduce(in, out, 4, mcclInt, mcclSum, -1, comm, NULL), "root", "-1");
  REFUSED(mcclSend(in, 4, mcclInt, 2, comm, NULL), "peer", "2");
  REFUSED(mcclSendTagged(in, 4, mcclInt, MCCL_ANY_SOURCE, 0, comm, NULL), "peer");
  REFUSED(mcclRecvTagged(in, 4, mcclInt, -2, 0, NULL, comm, NULL), "peer", "-2");
  REFUSED(mcclSendTagged(in, 4, mcclInt, 1, -5, comm, NULL), "tag", "-5");
  REFUSED(mcclRecvTagged(in, 4, mcclInt, 1, 0, &(mcclRecvStatus_t){0}, comm, NULL),
          "MCCL_RECV_STATUS_INITIALIZER");
}

static void counts_that_contradict_each_other(mcclComm_t comm) {
  const size_t counts[] = {13, 1}, other_counts[] = {17, 1};
  REFUSED(mcclAllGatherv(in, 17, out, counts, NULL, mcclInt, comm, NULL), "13", "17");
  REFUSED(mcclScatterv(in, counts, NULL, out, 17, mcclInt, 0, comm, NULL), "13", "17");
  REFUSED(mcclAlltoAllv(in, counts, NULL, out, other_counts, NULL, mcclInt, comm, NULL), "13",
          "17");
}

static void misused_operators(mcclComm_t comm) {
  float scalar = 2;
  mcclRedOp_t op;
  REFUSED(mcclRedOpCreatePreMulSum(&op, NULL, mcclFloat, mcclScalarHostImmediate, comm), "NULL");
  REFUSED(mcclRedOpCreatePreMulSum(&op, &scalar, mcclFloat, (mcclScalarResidence_t)9, comm),
          "residence");
  OK(mcclRedOpCreatePreMulSum(&op, &scalar, mcclFloat, mcclScalarHostImmediate, comm));
  REFUSED(mcclAllReduce(in, out, 4, mcclInt, op, comm, NULL), "float32", "int32");
  OK(mcclRedOpDestroy(op, comm));
  REFUSED(mcclAllReduce(in, out, 4, mcclFloat, op, comm, NULL), "op");
  REFUSED(mcclRedOpDestroy(op, comm), "op");
  REFUSED(mcclRedOpDestroy(mcclSum, comm), "op");
}

static void bad_requests_to_the_communicator(mcclComm_t comm) {
  mcclComm_t part;
  REFUSED(mcclCommSplit(comm, -2, 0, &part, NULL), "colo", "-2");
  REFUSED(mcclCommSplit(comm, 0, 0, NULL, NULL), "NULL");
  REFUSED(mcclCommCount(comm, NULL), "NULL");
  REFUSED(mcclCommUserRank(comm, NULL), "NULL");
  REFUSED(mcclCommGetAsyncError(comm, NULL), "NULL");
  REFUSED(mcclCommSetTimeout(comm, -1), "-1");
  REFUSED(mcclCommSetTimeout(comm, NAN), "nan");
}

/* Only rank 0 errs, so a refused call must not have taken a place in the order of calls. */
static void refused_arguments_leave_the_communicator_usable(struct rank *self) {
  static void (*const mistakes[])(mcclComm_t) = {null_buffers,
                                                 overlapping_buffers,
                                                 sizes_that_overflow,
                                                 unknown_types_operators_and_ranks,
                                                 counts_that_contradict_each_other,
                                                 misused_operators,
                                                 bad_requests_to_the_communicator};
  for (uint32_t i = 0; i < LENGTH(mistakes); i++) {
    if (self->index == 0) mistakes[i](self->comm);
    OK(checked_all_reduce(self->comm, 100, i));
  }
  mcclResult_t failure;
  OK(mcclCommGetAsyncError(self->comm, &failure));
  CHECK_EQUAL(failure, mcclSuccess);
}

static void bad_arguments_to_start_up_are_refused(struct rank *self) {
  mcclComm_t comm;
  mcclUniqueId id = rank_share_id(self), blank = {{0}};
  REFUSED(mcclGetUniqueId(NULL), "NULL");
  REFUSED(mcclCommInitRank(NULL, 1, id, 0), "NULL");
  REFUSED(mcclCommInitRank(&comm, 0, id, 0), "ranks");
  REFUSED(mcclCommInitRank(&comm, MCCL_MAX_RANKS + 1, id, 0), "4097", "4096|4,096");
  REFUSED(mcclCommInitRank(&comm, 3, id, 3), "rank", "3");
  REFUSED(mcclCommInitRank(&comm, 3, id, -1), "rank", "-1");
  REFUSED(mcclCommInitRank(&comm, 2, blank, 0), "mcclGetUniqueId");
  REFUSED(mcclCommInitAll(&comm, 0, NULL), "ndev|ranks");
  REFUSED(mcclCommInitAll(&comm, MCCL_MAX_RANKS + 1, NULL), "4096|4,096");
  REFUSED(mcclCommInitAll(NULL, 1, NULL), "NULL");
  REFUSED(mcclCommInitFromEnv(NULL, NULL), "NULL");

  mcclConfig_t unset = {0}, config = MCCL_CONFIG_INITIALIZER;
  REFUSED(mcclCommInitRankConfig(&comm, 1, id, 0, &unset), "MCCL_CONFIG_INITIALIZER");
  config.timeoutSeconds = -1;
  REFUSED(mcclCommInitRankConfig(&comm, 1, id, 0, &config), "timeout");

  OK(mcclCommInitRank(&self->comm, 1, id, 0));
}

static void null_handles_are_refused(struct rank *self) {
  (void)self;
  int number;
  REFUSED(mcclBarrier(NULL, NULL), "comm", "NULL");
  REFUSED(mcclAllReduce(in, out, 4, mcclInt, mcclSum, NULL, NULL), "comm", "NULL");
  REFUSED(mcclRecv(out, 4, mcclInt, 0, NULL, NULL), "comm", "NULL");
  REFUSED(mcclCommCount(NULL, &number), "comm", "NULL");
  REFUSED(mcclGetVersion(NULL), "NULL");
  REFUSED(mcclStreamCreate(NULL), "NULL");
  REFUSED(mcclSemaphoreCreate(NULL, 0), "NULL");
  REFUSED(mcclSemaphoreSignal(NULL, 1), "NULL");
  REFUSED(mcclSemaphoreWait(NULL, 1, 0), "NULL");

  mcclStream_t stream;
  OK(mcclStreamCreate(&stream));
  REFUSED(mcclLaunchHostFunc(stream, NULL, NULL), "NULL");
  REFUSED(mcclStreamWaitSemaphore(stream, NULL, 1), "NULL");
  REFUSED(mcclMemcpyAsync(NULL, in, 4, stream), "NULL");
  REFUSED(mcclMemcpyAsync(in + 1, in, 8, stream), "overlap");
  OK(mcclStreamDestroy(stream));

  for (int code = -1; code <= mcclNumResults; code++) CHECK(strlen(mcclGetErrorString(code)) > 0);
}

static void ending_a_null_communicator_succeeds_as_in_nccl(struct rank *self) {
  (void)self;
  OK(mcclCommFinalize(NULL));
  OK(mcclCommRevoke(NULL, MCCL_REVOKE_DEFAULT));
  OK(mcclCommAbort(NULL));
  OK(mcclCommDestroy(NULL));
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_SHM_AND_UDP(refused_arguments_leave_the_communicator_usable, .ranks = 2),
      ON_MIX(refused_arguments_leave_the_communicator_usable, .ranks = 2, .hosts = "01"),
      ON_SHM(bad_arguments_to_start_up_are_refused, .ranks = 1, .manual_start = true),
      ON_SHM(ending_a_null_communicator_succeeds_as_in_nccl, .ranks = 1, .manual_start = true),
      ON_SHM(null_handles_are_refused, .ranks = 1, .manual_start = true),
  };
  return RUN_TESTS(tests, argc, argv);
}
