/* The public collectives whose blocks are all of one size. */
#include "mccl/api/collectives.h"

#include "mccl/base/arguments.h"
#include "mccl/comm/comm.h"
#include "mccl/comm/driver.h"
#include "mccl/comm/repeat.h"
#include "mccl/comm/semaphore.h"
#include "mccl/kernels/types.h"
#include "mccl/plan/choice.h"
#include "mccl/stream/group.h"

/* What a buffer holds, in terms of the call's count. */
enum extent { ONE_BLOCK, ALL_BLOCKS };

static const struct buffer_rules {
  enum extent input, output;
  bool reduces, only_root_has_input, only_root_has_output;
} rules_by_collective[COLLECTIVE_COUNT] = {
    [COLLECTIVE_ALL_REDUCE] = {.input = ONE_BLOCK, .output = ONE_BLOCK, .reduces = true},
    [COLLECTIVE_REDUCE] = {.input = ONE_BLOCK,
                           .output = ONE_BLOCK,
                           .reduces = true,
                           .only_root_has_output = true},
    [COLLECTIVE_REDUCE_SCATTER] = {.input = ALL_BLOCKS, .output = ONE_BLOCK, .reduces = true},
    [COLLECTIVE_REDUCE_SCATTER_V] = {.reduces = true},
    [COLLECTIVE_BROADCAST] = {.input = ONE_BLOCK, .output = ONE_BLOCK, .only_root_has_input = true},
    [COLLECTIVE_ALL_GATHER] = {.input = ONE_BLOCK, .output = ALL_BLOCKS},
    [COLLECTIVE_ALL_GATHER_SIGNAL] = {.input = ONE_BLOCK, .output = ALL_BLOCKS},
    [COLLECTIVE_SPLIT] = {.input = ONE_BLOCK, .output = ALL_BLOCKS},
    [COLLECTIVE_GATHER] = {.input = ONE_BLOCK, .output = ALL_BLOCKS, .only_root_has_output = true},
    [COLLECTIVE_SCATTER] = {.input = ALL_BLOCKS, .output = ONE_BLOCK, .only_root_has_input = true},
    [COLLECTIVE_ALL_TO_ALL] = {.input = ALL_BLOCKS, .output = ALL_BLOCKS},
};

/* The operator is left out. */
static union signature signature_of(const struct collective_request *request) {
  return (union signature){.collective = (uint8_t)request->collective,
                           .type = (uint8_t)request->type,
                           .root = (uint16_t)request->root,
                           .count = request->count};
}

mcclResult_t collective_prepare(struct operation *operation,
                                const struct collective_request *request) {
  const struct buffer_rules *rules = &rules_by_collective[request->collective];
  mcclComm_t comm = request->comm;
  *operation = (struct operation){.comm = comm,
                                  .call.element_bytes = type_bytes(request->type),
                                  .call.signature = signature_of(request)};
  struct call *call = &operation->call;
  mcclResult_t result = comm_check(comm);
  if (result != mcclSuccess) return result;
  if (call->element_bytes == 0) return refuse_type(request->type);
  bool for_every_rank = rules->input == ALL_BLOCKS || rules->output == ALL_BLOCKS;
  result = check_count(request->count, call->element_bytes, for_every_rank ? comm->ranks : 1);
  if (result == mcclSuccess) result = check_rank("root", request->root, comm->ranks);
  if (result == mcclSuccess && rules->reduces)
    result = operators_bind(&comm->operators, request->op, call);
  return result;
}

static uintptr_t own_block(const struct operation *operation, const struct block_layout *layout) {
  size_t offset = layout_block(layout, operation->comm->rank).offset;
  return (uintptr_t)layout->base + offset * operation->call.element_bytes;
}

static mcclResult_t check_buffers(const struct operation *operation) {
  const struct call *call = &operation->call;
  size_t input_bytes = call->input.total * call->element_bytes;
  size_t output_bytes = call->output.total * call->element_bytes;
  if (!call->input.base && input_bytes > 0) return refuse_null("sendbuff");
  if (!call->output.base && output_bytes > 0) return refuse_null("recvbuff");
  if (!ranges_overlap(call->input.base, input_bytes, call->output.base, output_bytes))
    return mcclSuccess;

  const struct buffer_rules *rules = &rules_by_collective[call->signature.collective];
  bool gathers = rules->input < rules->output;
  bool scatters = rules->input > rules->output;
  uintptr_t input = scatters ? own_block(operation, &call->input) : (uintptr_t)call->input.base;
  uintptr_t output = gathers ? own_block(operation, &call->output) : (uintptr_t)call->output.base;
  if (input == output) return mcclSuccess;
  return error_raise(mcclInvalidArgument, "sendbuff and recvbuff overlap: keep them apart, or %s",
                     gathers    ? "make sendbuff this rank's block of recvbuff"
                     : scatters ? "make recvbuff this rank's block of sendbuff"
                                : "make them equal");
}

mcclResult_t collective_submit(struct operation *operation, mcclResult_t checked,
                               mcclStream_t stream) {
  if (checked == mcclSuccess) return group_submit(operation, stream);
  operation_clean_up(operation, NULL);
  checked = error_in(collective_name(operation->call.signature.collective), checked);
  return group_refuse_on(operation->comm, stream, checked);
}

static void lay_out(struct block_layout *layout, const void *buffer, enum extent extent,
                    size_t count, size_t ranks) {
  layout->base = (char *)buffer;
  layout->total = extent == ALL_BLOCKS ? count * ranks : count;
  /* An algorithm may still divide a buffer of one block among the ranks. */
  layout->stride = extent == ALL_BLOCKS ? count : divided_block_elements(count, ranks);
}

mcclResult_t collective_prepare_even(struct operation *operation,
                                     const struct collective_request *request, const void *sendbuff,
                                     void *recvbuff) {
  mcclResult_t result = collective_prepare(operation, request);
  if (result != mcclSuccess) return result;
  const struct buffer_rules *rules = &rules_by_collective[request->collective];
  size_t ranks = (size_t)request->comm->ranks;
  bool is_root = request->comm->rank == request->root;
  if (is_root || !rules->only_root_has_input)
    lay_out(&operation->call.input, sendbuff, rules->input, request->count, ranks);
  if (is_root || !rules->only_root_has_output)
    lay_out(&operation->call.output, recvbuff, rules->output, request->count, ranks);
  return check_buffers(operation);
}

__attribute__((flatten, noinline)) static mcclResult_t
check_and_submit(const struct collective_request *request, const void *sendbuff, void *recvbuff,
                 mcclStream_t stream) {
  struct operation operation;
  mcclResult_t checked = collective_prepare_even(&operation, request, sendbuff, recvbuff);
  return collective_submit(&operation, checked, stream);
}

/* Nothing has been checked, so a value that is too large must not pass for a smaller one. */
static bool fits_in_signature(const struct collective_request *request) {
  return ((unsigned)request->type | (unsigned)request->op) <= UINT8_MAX &&
         (unsigned)request->root <= UINT16_MAX;
}

__attribute__((flatten)) static mcclResult_t call_even(const struct collective_request *request,
                                                       const void *sendbuff, void *recvbuff,
                                                       mcclStream_t stream) {
  mcclComm_t comm = request->comm;
  union signature signature = signature_of(request);
  signature.op = (uint8_t)request->op;
  mcclResult_t result;
  if (!stream && comm_is_valid(comm) && fits_in_signature(request) && group_lets_run(comm) &&
      repeat_short_call(comm, signature, sendbuff, recvbuff, &result))
    return result;
  return check_and_submit(request, sendbuff, recvbuff, stream);
}

mcclResult_t collective_exchange(mcclComm_t comm, const void *mine, void *all, size_t bytes) {
  struct collective_request request = {COLLECTIVE_SPLIT, comm, mcclUint8, .count = bytes};
  struct operation operation;
  mcclResult_t result = collective_prepare_even(&operation, &request, mine, all);
  return result == mcclSuccess ? driver_run(&comm->progress, &operation) : result;
}

mcclResult_t mcclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           mcclDataType_t datatype, mcclRedOp_t op, mcclComm_t comm,
                           mcclStream_t stream) {
  struct collective_request request = {COLLECTIVE_ALL_REDUCE, comm, datatype, op, .count = count};
  return call_even(&request, sendbuff, recvbuff, stream);
}

mcclResult_t mcclReduce(const void *sendbuff, void *recvbuff, size_t count, mcclDataType_t datatype,
                        mcclRedOp_t op, int root, mcclComm_t comm, mcclStream_t stream) {
  struct collective_request request = {COLLECTIVE_REDUCE, comm, datatype, op, root, count};
  return call_even(&request, sendbuff, recvbuff, stream);
}

mcclResult_t mcclReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount,
                               mcclDataType_t datatype, mcclRedOp_t op, mcclComm_t comm,
                               mcclStream_t stream) {
  struct collective_request request = {COLLECTIVE_REDUCE_SCATTER, comm, datatype, op,
                                       .count = recvcount};
  return call_even(&request, sendbuff, recvbuff, stream);
}

mcclResult_t mcclBroadcast(const void *sendbuff, void *recvbuff, size_t count,
                           mcclDataType_t datatype, int root, mcclComm_t comm,
                           mcclStream_t stream) {
  struct collective_request request = {COLLECTIVE_BROADCAST, comm, datatype, .root = root,
                                       .count = count};
  return call_even(&request, sendbuff, recvbuff, stream);
}

mcclResult_t mcclBcast(void *buff, size_t count, mcclDataType_t datatype, int root, mcclComm_t comm,
                       mcclStream_t stream) {
  return mcclBroadcast(buff, buff, count, datatype, root, comm, stream);
}

mcclResult_t mcclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount,
                           mcclDataType_t datatype, mcclComm_t comm, mcclStream_t stream) {
  struct collective_request request = {COLLECTIVE_ALL_GATHER, comm, datatype, .count = sendcount};
  return call_even(&request, sendbuff, recvbuff, stream);
}

mcclResult_t mcclAllGatherSignal(const void *sendbuff, void *recvbuff, size_t sendcount,
                                 mcclDataType_t datatype, mcclSemaphore_t landed, mcclComm_t comm,
                                 mcclStream_t stream) {
  struct collective_request request = {COLLECTIVE_ALL_GATHER_SIGNAL, comm, datatype,
                                       .count = sendcount};
  struct operation operation;
  mcclResult_t checked = collective_prepare_even(&operation, &request, sendbuff, recvbuff);
  if (checked == mcclSuccess) checked = semaphore_check(landed);
  if (checked == mcclSuccess) operation.call.landed = semaphore_ref(landed);
  return collective_submit(&operation, checked, stream);
}

mcclResult_t mcclGather(const void *sendbuff, void *recvbuff, size_t count, mcclDataType_t datatype,
                        int root, mcclComm_t comm, mcclStream_t stream) {
  struct collective_request request = {COLLECTIVE_GATHER, comm, datatype, .root = root,
                                       .count = count};
  return call_even(&request, sendbuff, recvbuff, stream);
}

mcclResult_t mcclScatter(const void *sendbuff, void *recvbuff, size_t count,
                         mcclDataType_t datatype, int root, mcclComm_t comm, mcclStream_t stream) {
  struct collective_request request = {COLLECTIVE_SCATTER, comm, datatype, .root = root,
                                       .count = count};
  return call_even(&request, sendbuff, recvbuff, stream);
}

mcclResult_t mcclAlltoAll(const void *sendbuff, void *recvbuff, size_t count,
                          mcclDataType_t datatype, mcclComm_t comm, mcclStream_t stream) {
  struct collective_request request = {COLLECTIVE_ALL_TO_ALL, comm, datatype, .count = count};
  return call_even(&request, sendbuff, recvbuff, stream);
}

mcclResult_t mcclBarrier(mcclComm_t comm, mcclStream_t stream) {
  struct collective_request request = {COLLECTIVE_BARRIER, comm, mcclUint8, .count = 0};
  return call_even(&request, NULL, NULL, stream);
}
