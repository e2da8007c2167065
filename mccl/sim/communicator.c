#include "mccl/sim/communicator.h"

#include <string.h>

#include "mccl/sim/require.h"

/* The progress thread is never started. A simulated rank drives its communicator all the time. */
static struct context *make_context(const struct sim_comm_plan *plan, int rank) {
  struct context *context = allocate(1, sizeof *context);
  context->process = rank;
  struct transports *transports = &context->transports;
  transports->leaders = allocate(plan->ranks, sizeof(int));
  transports->member_of = allocate(plan->ranks, sizeof(int));
  for (int r = 0; r < plan->ranks; r++) {
    transports->leaders[r] = plan->leaders ? plan->leaders[r] : r;
    transports->member_of[r] = r;
  }
  transports->conditions =
      (struct job_conditions){.round_trip_ns = plan->round_trip_ns,
                              .window_bytes = network_window_bytes(plan->settings->window_bytes)};
  context->wait_set.events = &context->wait_set.own_events;
  pthread_mutex_init(&context->thread.lock, NULL);
  for (enum duty duty = 0; duty < DUTY_COUNT; duty++)
    TAILQ_INIT(&context->thread.duties[duty].requests);
  return context;
}

static struct link_group *open_group(mcclComm_t comm, struct transport *transport) {
  struct link_group_options options = {.id = comm->rank};
  memcpy(options.capacity, comm->members.tuning.capacity, sizeof options.capacity);
  struct error_text reason;
  struct link_group *group = transport->ops->open_group(transport, &options, &reason);
  REQUIRE(group, "%s", reason.text);
  return group;
}

static void succeed(mcclResult_t result) { REQUIRE(result == mcclSuccess, "%s", error_message()); }

mcclComm_t sim_comm_create(const struct sim_comm_plan *plan, int rank, struct transport *local,
                           struct transport *network, struct scheduler *scheduler) {
  mcclComm_t comm;
  succeed(comm_create(&comm, &(struct config){0}, plan->settings));
  comm_use_context(comm, make_context(plan, rank));
  comm->rank = comm->health.rank = rank;
  comm->ranks = plan->ranks;
  /* This page is private, so that `mccl smi` shows no simulated rank. */
  comm->recorder.page = allocate(1, sizeof *comm->recorder.page);

  struct link_offer *offers = allocate(plan->ranks, sizeof *offers);
  for (int r = 0; r < plan->ranks; r++) offers[r].group_id = offers[r].process = r;
  succeed(members_init(&comm->members, &comm->context->transports, rank, plan->ranks, offers,
                       plan->settings));
  free(offers);
  if (plan->retune) plan->retune(&comm->members.tuning, plan->retune_argument);

  struct links *links = &comm->links;
  *links = (struct links){.members = &comm->members, .network = network};
  links->local = open_group(comm, local);
  links->remote = network ? open_group(comm, network) : links->local;
  succeed(progress_attach(&comm->progress, NULL, plan->settings->copy_mode));
  comm->progress.scheduler = scheduler;
  return comm;
}

void sim_comm_free(mcclComm_t comm) {
  struct context *context = comm->context;
  if (comm->links.network) comm->links.remote->ops->close_group(comm->links.remote, true);
  free(comm->recorder.page);
  comm->recorder.page = NULL;
  comm->context = NULL;
  comm_unref(comm);
  free(context->transports.leaders);
  free(context->transports.member_of);
  free(context);
}

int sim_comm_awaited(mcclComm_t comm) {
  return comm->progress.running ? executor_awaited(&comm->progress.executor) : -1;
}
