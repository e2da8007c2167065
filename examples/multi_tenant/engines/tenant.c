#include "engines/tenant.h"

#include <stdio.h>
#include <stdlib.h>

/* Freed by tenant_synchronize, since a stream that has failed drops its functions unrun. */
struct command {
  struct command *earlier;
  struct tenant *tenant;
  struct layer layer;
};

static mcclResult_t rest(struct tenant *tenant) {
  mcclResult_t result = runtime_rest(&tenant->runtime);
  return result == mcclSuccess ? crew_go_home(tenant->crew) : result;
}

static mcclResult_t run_by_runtime(struct tenant *tenant, const struct layer *layer) {
  struct runtime *runtime = &tenant->runtime;
  struct outlook outlook = {layer->deadline_ns, layer->work, layer->remaining_work,
                            layer->tiles.count};
  mcclResult_t result = runtime_before_layer(runtime, &outlook);
  int64_t start_ns = moment_now();
  if (result == mcclSuccess)
    result = crew_run_on(tenant->crew, &layer->tiles, &runtime->table->held);
  if (result == mcclSuccess) runtime_after_layer(runtime, layer->work, moment_now() - start_ns);
  if (result == mcclSuccess && layer->keep_engines) return result;

  mcclResult_t rested = rest(tenant);
  return result != mcclSuccess ? result : rested;
}

static mcclResult_t run_layer(struct tenant *tenant, const struct layer *layer) {
  const struct table *table = tenant->runtime.table;
  if (tenant->placement == BY_RUNTIME) return run_by_runtime(tenant, layer);
  if (tenant->placement == BY_KERNEL)
    return crew_run_loose(tenant->crew, &layer->tiles, set_count(&table->usable));
  if (set_count(&table->held) == 0)
    return fault(mcclInvalidUsage, "a layer has no engine to run on: acquire one first");
  return crew_run_on(tenant->crew, &layer->tiles, &table->held);
}

static void run_command(void *argument) {
  const struct command *command = argument;
  struct tenant *tenant = command->tenant;
  if (tenant->failure == mcclSuccess) {
    tenant->failure = run_layer(tenant, &command->layer);
    if (tenant->failure == mcclSuccess) return;
    snprintf(tenant->failure_text, sizeof tenant->failure_text, "%s", fault_text());
  }
  if (command->layer.comm) mcclCommRevoke(command->layer.comm, MCCL_REVOKE_DEFAULT);
}

mcclResult_t tenant_start(struct tenant *tenant, struct table *table, enum placement placement,
                          int64_t timeout_ns) {
  *tenant = (struct tenant){.placement = placement,
                            .runtime = {.table = table, .timeout_ns = timeout_ns}};
  mcclResult_t result = crew_create(&tenant->crew, &table->usable);
  if (result == mcclSuccess) result = fault_from_mccl(mcclStreamCreate(&tenant->stream));
  if (result != mcclSuccess) crew_destroy(tenant->crew);
  return result;
}

void tenant_stop(struct tenant *tenant) {
  tenant_synchronize(tenant);
  mcclStreamDestroy(tenant->stream);
  crew_destroy(tenant->crew);
}

mcclResult_t tenant_launch(struct tenant *tenant, const struct layer *layer) {
  if (!layer->tiles.run || layer->tiles.count < 1)
    return fault(mcclInvalidArgument, "a layer needs a function and at least one tile");
  struct command *command = malloc(sizeof *command);
  if (!command) return fault_from_errno("allocate a layer");
  *command = (struct command){tenant->commands, tenant, *layer};
  tenant->commands = command;
  return fault_from_mccl(mcclLaunchHostFunc(tenant->stream, run_command, command));
}

mcclResult_t tenant_synchronize(struct tenant *tenant) {
  mcclResult_t result = fault_from_mccl(mcclStreamSynchronize(tenant->stream));
  while (tenant->commands) {
    struct command *command = tenant->commands;
    tenant->commands = command->earlier;
    free(command);
  }
  if (tenant->failure != mcclSuccess) result = fault(tenant->failure, "%s", tenant->failure_text);
  tenant->failure = mcclSuccess;
  /* The last layer kept its engines for one that never came. */
  if (tenant->placement == BY_RUNTIME && set_count(&tenant->runtime.table->held) > 0) {
    mcclResult_t rested = rest(tenant);
    if (result == mcclSuccess) result = rested;
  }
  return result;
}
