#include "mccl/context/context.h"

#include <stdlib.h>

#include "mccl/base/error.h"

mcclResult_t context_start(struct context **out, struct bootstrap *bootstrap,
                           const struct membership *membership, const struct settings *settings) {
  struct context *context = calloc(1, sizeof *context);
  *out = NULL;
  if (!context) return error_no_memory();
  context->references = 1;
  mcclResult_t result = transports_open(&context->transports, bootstrap, membership, settings);
  if (result == mcclSuccess) result = wait_set_init(&context->wait_set, &context->transports);
  if (result == mcclSuccess) result = progress_thread_start(&context->thread, &context->wait_set);
  if (result == mcclSuccess)
    *out = context;
  else
    context_unref(context);
  return result;
}

void context_leave(struct context *context, uint64_t linger_until_ns) {
  progress_thread_stop(&context->thread);
  transports_leave_network(&context->transports, linger_until_ns);
}

void context_unref(struct context *context) {
  if (--context->references > 0) return;
  wait_set_free(&context->wait_set);
  transports_close(&context->transports);
  free(context);
}
