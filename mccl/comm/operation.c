#include "mccl/comm/operation.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "mccl/comm/config.h"
#include "mccl/comm/semaphore.h"

struct signature_text operation_format(const struct operation *operation) {
  struct call_record record;
  operation_record(operation, &record);
  return call_record_format(&record);
}

mcclResult_t operation_raise(const struct operation *operation, const struct health *health) {
  const union signature *signature = &operation->call.signature;
  char call[48 + CONFIG_NAME_BYTES];
  int length;
  if (operation->is_transfer)
    length = snprintf(call, sizeof call, "%s", operation->transfer.sends ? "send" : "recv");
  else
    length = snprintf(call, sizeof call, "%s #%" PRIu32, collective_name(signature->collective),
                      signature->sequence);
  if (health->name[0])
    snprintf(call + length, sizeof call - (size_t)length, " on \"%s\"", health->name);
  if (health_has_failed(health)) return error_in(call, error_rethrow(&health->failure));
  return error_in(call, error_raise(mcclInvalidUsage, "the communicator has been finalized"));
}

void operation_clean_up(struct operation *operation, const struct error *failure) {
  if (operation->is_transfer) {
    free(operation->transfer.box);
    return;
  }
  struct call *call = &operation->call;
  free(call->uneven_blocks);
  if (call->codec) free(call->boxes);
  if (!call->landed) return;
  if (failure) semaphore_fail(call->landed, failure);
  semaphore_unref(call->landed);
}
