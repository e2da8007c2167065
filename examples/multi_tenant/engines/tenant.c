#include "engines/tenant.h"

#include <stdio.h>
#include <stdlib.h>

/* Freed by tenant_wait, since a stream that has failed drops its functions without running
 * them. */
struct command {
  struct command *previous;
  struct tenant *tenant;
  struct layer layer;
};

static mcclResult_t release_engines(struct tenant *tenant) {
  mcclResult_t result = runtime_release(&tenant->runtime);
  return result == mcclSuccess ? thread_pool_unpin(tenant->pool) : result;
}

static mcclResult_t run_by_runtime(struct tenant *tenant, const struct layer *layer) {
  struct runtime *runtime = &tenant->runtime;
  struct layer_request layer_request = {layer->deadline_ns, layer->work, layer->remaining_work,
                                        layer->tiles.count, layer->arrival_ns};
  mcclResult_t result = runtime_before_layer(runtime, &layer_request);
  int64_t start_ns = clock_now_ns();
  if (result == mcclSuccess)
    result = thread_pool_run_on(tenant->pool, &layer->tiles, &runtime->table->held);
  if (result == mcclSuccess) runtime_after_layer(runtime, &layer_request, start_ns);
  if (result == mcclSuccess && layer->keep_engines) return result;

  mcclResult_t released = release_engines(tenant);
  return result != mcclSuccess ? result : released;
}

static mcclResult_t run_layer(struct tenant *tenant, const struct layer *layer) {
  const struct table *table = tenant->runtime.table;
  if (tenant->placement == BY_RUNTIME) return run_by_runtime(tenant, layer);
  if (tenant->placement == BY_KERNEL)
    return thread_pool_run_unpinned(tenant->pool, &layer->tiles, set_count(&table->usable));
  if (set_count(&table->held) == 0)
    return error_set(mcclInvalidUsage, "a layer has no engine to run on: acquire one first");
  return thread_pool_run_on(tenant->pool, &layer->tiles, &table->held);
}

static void run_command(void *argument) {
  const struct command *command = argument;
  struct tenant *tenant = command->tenant;
  if (tenant->failure == mcclSuccess) {
    tenant->failure = run_layer(tenant, &command->layer);
    if (tenant->failure == mcclSuccess) return;
    snprintf(tenant->failure_text, sizeof tenant->failure_text, "%s", error_text());
  }
  if (command->layer.comm) mcclCommRevoke(command->layer.comm, MCCL_REVOKE_DEFAULT);
}

mcclResult_t tenant_start(struct tenant *tenant, struct table *table, enum placement placement,
                          int64_t timeout_ns) {
  *tenant = (struct tenant){.placement = placement,
                            .runtime = {.table = table, .timeout_ns = timeout_ns}};
  mcclResult_t result = thread_pool_create(&tenant->pool, &table->usable);
  if (result == mcclSuccess) result = error_from_mccl(mcclStreamCreate(&tenant->stream));
  if (result != mcclSuccess) thread_pool_destroy(tenant->pool);
  return result;
}

void tenant_stop(struct tenant *tenant) {
  tenant_synchronize(tenant);
  mcclStreamDestroy(tenant->stream);
  thread_pool_destroy(tenant->pool);
}

mcclResult_t tenant_launch(struct tenant *tenant, const struct layer *layer) {
  if (!layer->tiles.run || layer->tiles.count < 1)
    return error_set(mcclInvalidArgument, "a layer needs a function and at least one tile");
  struct command *command = malloc(sizeof *command);
  if (!command) return error_from_errno("allocate a layer");
  *command = (struct command){tenant->commands, tenant, *layer};
  tenant->commands = command;
  return error_from_mccl(mcclLaunchHostFunc(tenant->stream, run_command, command));
}

mcclResult_t tenant_wait(struct tenant *tenant) {
  mcclResult_t result = error_from_mccl(mcclStreamSynchronize(tenant->stream));
  while (tenant->commands) {
    struct command *command = tenant->commands;
    tenant->commands = command->previous;
    free(command);
  }
  if (tenant->failure != mcclSuccess)
    result = error_set(tenant->failure, "%s", tenant->failure_text);
  tenant->failure = mcclSuccess;
  return result;
}

mcclResult_t tenant_synchronize(struct tenant *tenant) {
  mcclResult_t result = tenant_wait(tenant);
  if (tenant->placement == BY_RUNTIME && set_count(&tenant->runtime.table->held) > 0) {
    mcclResult_t released = release_engines(tenant);
    if (result == mcclSuccess) result = released;
  }
  return result;
}
