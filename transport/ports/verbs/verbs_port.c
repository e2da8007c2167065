#include "transport/ports/verbs/verbs_port.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/ip.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "transport/os/clock.h"
#include "transport/ports/verbs/verbs_events.h"
#include "transport/ports/verbs/verbs_library.h"
#include "transport/ports/verbs/verbs_routes.h"

enum {
  POLL_BATCH = 32,
  REPOST_BATCH = 16,
  SIGNALS_PER_RING = 4, /* so a full ring always has a completion on its way */
  MAX_STALE_EVENTS = 8,
  EMPTY_POLLS_PER_CLOCK_READ = 256,
  UPKEEP_EVERY_NS = 100 * 1000 * 1000,
  ANNOUNCEMENTS_PER_UPKEEP = 32,
};

/* A failed work request stops the whole queue pair, even after its cause, such as a link that was
 * down, has passed. Sends are dropped in every state but the first. */
enum queue_pair_state {
  RUNNING,
  STOPPED,     /* the next `receive` restarts it */
  AWAITS_LINK, /* a restart has failed, and is tried again when the link comes up */
  DEAD,        /* the device has failed */
};

struct verbs_port {
  struct port port;
  struct verbs_queues queues;
  struct verbs_routes routes;
  pid_t owner;
  enum queue_pair_state state;
  unsigned empty_polls;
  uint64_t next_upkeep_ns;
  bool pair_was_replaced;
  size_t next_announced; /* a route's id */

  /* These count sends since the last start. Send n uses slot n modulo the number of slots, and
   * sends complete in order. */
  uint64_t posted, signalled, completed;
  bool backed_up; /* the latest `reserve` failed */

  struct ibv_wc arrivals[POLL_BATCH];
  int arrival_count, next_arrival;
  /* These receive slots were given to the caller, and have not been posted again yet. */
  unsigned consumed[REPOST_BATCH];
  unsigned consumed_count;
};

static struct verbs_port *verbs_of(struct port *port) { return (struct verbs_port *)port; }

static void stop(struct verbs_port *verbs, int error) {
  verbs->port.send_error = error;
  if (verbs->state == RUNNING) verbs->state = STOPPED;
}

static unsigned free_send_slots(const struct verbs_port *verbs) {
  return verbs->queues.send_slots - (unsigned)(verbs->posted - verbs->completed);
}

static void reap_sends(struct verbs_port *verbs) {
  struct ibv_wc completions[SIGNALS_PER_RING];
  int count = ibv_poll_cq(verbs->queues.sent, SIGNALS_PER_RING, completions);
  if (count < 0) stop(verbs, EIO);
  for (int i = 0; i < count; i++) {
    if (completions[i].status == IBV_WC_SUCCESS)
      verbs->completed = completions[i].wr_id;
    else
      stop(verbs, EIO);
  }
}

static bool verbs_reserve(struct port *port, size_t datagram_bytes, unsigned count,
                          struct port_room *room) {
  (void)datagram_bytes;
  struct verbs_port *verbs = verbs_of(port);
  const struct verbs_queues *queues = &verbs->queues;
  if (verbs->state == RUNNING) reap_sends(verbs);
  unsigned slot = verbs->posted & (queues->send_slots - 1);
  if (count > queues->send_slots - slot) count = queues->send_slots - slot;
  if (count > free_send_slots(verbs)) count = free_send_slots(verbs);
  if (count > PORT_MAX_BATCH) count = PORT_MAX_BATCH;
  *room = (struct port_room){verbs_send_slot(queues, slot), queues->address.mtu, count};
  verbs->backed_up = count == 0;
  return count > 0;
}

static void post_sends(struct verbs_port *verbs, const struct port_batch *batch,
                       const struct verbs_route *route, enum ibv_wr_opcode opcode) {
  const struct verbs_queues *queues = &verbs->queues;
  struct ibv_sge sges[PORT_MAX_BATCH];
  struct ibv_send_wr requests[PORT_MAX_BATCH], *refused;
  for (unsigned i = 0; i < batch->count; i++) {
    bool last = i + 1 == batch->count;
    uint32_t size = last ? batch->last_bytes : batch->datagram_bytes;
    const uint8_t *bytes = verbs_send_slot(queues, verbs->posted++ & (queues->send_slots - 1));
    bool signal = verbs->posted - verbs->signalled >= queues->send_slots / SIGNALS_PER_RING;
    if (signal) verbs->signalled = verbs->posted;
    sges[i] = (struct ibv_sge){(uintptr_t)bytes, size, queues->region->lkey};
    requests[i] = (struct ibv_send_wr){
        .wr_id = verbs->posted,
        .next = last ? NULL : &requests[i + 1],
        .sg_list = &sges[i],
        .num_sge = size > 0,
        .opcode = opcode,
        .imm_data = htonl(queues->address.queue_key),
        .send_flags =
            (signal ? IBV_SEND_SIGNALED : 0) | (size <= queues->inline_bytes ? IBV_SEND_INLINE : 0),
        .wr.ud = {route->handle, route->to.queue_pair, route->to.queue_key},
    };
  }
  int error = ibv_post_send(queues->pair, requests, &refused);
  if (error) stop(verbs, error);
}

static void verbs_send(struct port *port, const struct port_batch *batch) {
  struct verbs_port *verbs = verbs_of(port);
  if (verbs->state != RUNNING || batch->count == 0) return;
  struct verbs_address to = verbs_address_unpack(batch->address);
  /* A datagram that overflows the peer's buffer would stop its queue pair. */
  if ((batch->count > 1 ? batch->datagram_bytes : batch->last_bytes) > to.mtu) {
    port->send_error = EMSGSIZE;
    return;
  }
  const struct verbs_route *route =
      verbs_routes_find(&verbs->routes, &verbs->queues, batch->address_id, &to);
  if (route)
    post_sends(verbs, batch, route, IBV_WR_SEND);
  else
    port->send_error = errno;
}

static void repost_receives(struct verbs_port *verbs) {
  const struct verbs_queues *queues = &verbs->queues;
  struct ibv_sge sges[REPOST_BATCH];
  struct ibv_recv_wr requests[REPOST_BATCH], *refused;
  for (unsigned i = 0; i < REPOST_BATCH; i++) {
    const uint8_t *bytes = verbs_receive_slot(queues, verbs->consumed[i]) - VERBS_GRH_BYTES;
    sges[i] = (struct ibv_sge){(uintptr_t)bytes, VERBS_GRH_BYTES + queues->address.mtu,
                               queues->region->lkey};
    requests[i] = (struct ibv_recv_wr){.wr_id = verbs->consumed[i],
                                       .next = i + 1 < REPOST_BATCH ? &requests[i + 1] : NULL,
                                       .sg_list = &sges[i],
                                       .num_sge = 1};
  }
  verbs->consumed_count = 0;
  int error = ibv_post_recv(queues->pair, requests, &refused);
  if (error) stop(verbs, error);
}

/* Call this only on queues that have just been started. */
static void post_all_receives(struct verbs_port *verbs) {
  verbs->state = RUNNING;
  verbs->posted = verbs->signalled = verbs->completed = 0;
  verbs->arrival_count = verbs->next_arrival = 0;
  for (unsigned slot = 0; slot < verbs->queues.receive_slots; slot += REPOST_BATCH) {
    for (unsigned i = 0; i < REPOST_BATCH; i++) verbs->consumed[i] = slot + i;
    repost_receives(verbs);
  }
}

static void take_events(struct verbs_port *verbs) {
  struct verbs_events events = verbs_events_read(&verbs->queues);
  if (events.pair_failed) stop(verbs, EIO);
  if (events.gids_changed && verbs_routes_are_stale(&verbs->routes, &verbs->queues))
    stop(verbs, ENETDOWN);
  if (events.went_down) verbs->port.send_error = ENETDOWN;
  if (events.came_up || events.gids_changed) {
    verbs_routes_end_pauses(&verbs->routes);
    if (verbs->state == AWAITS_LINK) verbs->state = STOPPED;
  }
  if (events.device_failed) {
    verbs->port.send_error = ENODEV;
    verbs->state = DEAD;
  }
}

static void restart(struct verbs_port *verbs) {
  take_events(verbs); /* one of them may report this same failure */
  if (verbs->state == DEAD) return;
  uint32_t number = verbs->queues.address.queue_pair;
  if (verbs_queues_restart(&verbs->queues)) {
    verbs_routes_drop_handles(&verbs->routes); /* they may refer to a GID entry that has gone */
    post_all_receives(verbs);
  }
  if (verbs->queues.address.queue_pair != number && !verbs->pair_was_replaced) {
    verbs->pair_was_replaced = true;
    verbs->next_upkeep_ns = 0;
  }
  if (verbs->state != RUNNING) verbs->state = AWAITS_LINK;
}

/* Peers know only the first pair's number. An empty datagram, with this port's Q_Key as immediate
 * data, tells them the new one. It may be lost, so the peers are told in turn, again and again. */
static void announce_new_pair(struct verbs_port *verbs) {
  struct verbs_routes *routes = &verbs->routes;
  unsigned sent = 0;
  reap_sends(verbs);
  for (size_t seen = 0; seen < routes->count && sent < ANNOUNCEMENTS_PER_UPKEEP; seen++) {
    if (verbs->state != RUNNING || free_send_slots(verbs) == 0) return;
    size_t id = verbs->next_announced++ % routes->count;
    if (!routes->by_id[id].has_worked) continue;
    const struct verbs_route *route =
        verbs_routes_find(routes, &verbs->queues, id, &routes->by_id[id].to);
    if (route) post_sends(verbs, &(struct port_batch){.count = 1}, route, IBV_WR_SEND_WITH_IMM);
    sent++;
  }
}

/* The work that no completion prompts. */
static void do_upkeep(struct verbs_port *verbs, bool before_sleep) {
  uint64_t now_ns = clock_now_ns();
  bool is_due = now_ns >= verbs->next_upkeep_ns;
  if (is_due || before_sleep) take_events(verbs);
  if (!is_due || verbs->state != RUNNING) return;
  verbs->next_upkeep_ns = now_ns + UPKEEP_EVERY_NS;
  if (verbs->pair_was_replaced) announce_new_pair(verbs);
}

static bool has_arrival(struct verbs_port *verbs) {
  if (verbs->next_arrival < verbs->arrival_count) return true;
  verbs->next_arrival = 0;
  verbs->arrival_count = ibv_poll_cq(verbs->queues.received, POLL_BATCH, verbs->arrivals);
  if (verbs->arrival_count < 0) stop(verbs, EIO);
  return verbs->arrival_count > 0;
}

/* RoCE v2 leaves the IP header in front of the datagram: all 40 bytes of IPv6's, or IPv4's 20. */
static bool is_marked_congested(const struct verbs_address *self, const uint8_t *datagram) {
  if (self->gid_type != IBV_GID_TYPE_ROCE_V2) return false;
  unsigned traffic_class = IN6_IS_ADDR_V4MAPPED(&self->gid) ? (datagram - sizeof(struct ip))[1]
                                                            : (datagram - VERBS_GRH_BYTES)[1] >> 4;
  return IPTOS_ECN(traffic_class) == IPTOS_ECN_CE;
}

/* Returns NULL if nothing has arrived, or if the pair has failed. */
static const struct ibv_wc *take_completion(struct verbs_port *verbs) {
  if (verbs->consumed_count == REPOST_BATCH) repost_receives(verbs);
  if (!has_arrival(verbs)) return NULL;
  const struct ibv_wc *completion = &verbs->arrivals[verbs->next_arrival++];
  if (completion->status != IBV_WC_SUCCESS) {
    stop(verbs, EIO);
    return NULL;
  }
  verbs->consumed[verbs->consumed_count++] = completion->wr_id;
  return completion;
}

static bool verbs_receive(struct port *port, struct port_arrival *arrival) {
  struct verbs_port *verbs = verbs_of(port);
  if (verbs->state == STOPPED) restart(verbs);
  const struct ibv_wc *completion = verbs->state == RUNNING ? take_completion(verbs) : NULL;
  if (!completion) {
    if (++verbs->empty_polls % EMPTY_POLLS_PER_CLOCK_READ == 0) do_upkeep(verbs, false);
    return false;
  }
  if (completion->wc_flags & IBV_WC_WITH_IMM) {
    verbs_routes_redirect(&verbs->routes, ntohl(completion->imm_data), completion->src_qp);
    return false;
  }
  const uint8_t *bytes = verbs_receive_slot(&verbs->queues, completion->wr_id);
  size_t size = completion->byte_len - VERBS_GRH_BYTES;
  *arrival = (struct port_arrival){.bytes = bytes,
                                   .size = size,
                                   .datagram_bytes = size,
                                   .congested = is_marked_congested(&verbs->queues.address, bytes)};
  return true;
}

static int verbs_prepare_sleep(struct port *port, struct pollfd fds[PORT_MAX_DESCRIPTORS]) {
  struct verbs_port *verbs = verbs_of(port);
  const struct verbs_queues *queues = &verbs->queues;
  do_upkeep(verbs, true);
  fds[0] = (struct pollfd){.fd = queues->context->async_fd, .events = POLLIN};
  if (verbs->state == STOPPED) return -1;
  if (verbs->state != RUNNING) return verbs->state == AWAITS_LINK;
  struct ibv_cq *queue;
  void *unused;
  for (int i = 0; i < MAX_STALE_EVENTS && !ibv.get_cq_event(queues->channel, &queue, &unused); i++)
    ibv.ack_cq_events(queue, 1);

  /* Arm, then look again: only completions that come after the arming raise an event. */
  ibv_req_notify_cq(queues->received, 0);
  if (verbs->backed_up) {
    ibv_req_notify_cq(queues->sent, 0);
    reap_sends(verbs);
    verbs->backed_up = free_send_slots(verbs) == 0;
    if (!verbs->backed_up) return -1;
  }
  if (has_arrival(verbs) || verbs->state != RUNNING) return -1;
  fds[1] = (struct pollfd){.fd = queues->channel->fd, .events = POLLIN};
  return 2;
}

static enum port_reach verbs_reach(const struct port *port, const struct port_address *address) {
  struct verbs_address to = verbs_address_unpack(address);
  return verbs_address_reach(&((const struct verbs_port *)port)->queues.address, &to);
}

static struct port_text verbs_format(const struct port_address *address) {
  struct verbs_address unpacked = verbs_address_unpack(address);
  return verbs_address_format(&unpacked);
}

static void verbs_close(struct port *port) {
  struct verbs_port *verbs = verbs_of(port);
  /* A forked child shares the device's objects with its parent, and would destroy them for both. */
  if (verbs->owner == getpid()) {
    verbs_queues_halt(&verbs->queues);
    verbs_routes_free(&verbs->routes);
    verbs_queues_close(&verbs->queues);
  }
  free(verbs);
}

struct port *verbs_port_open(const struct verbs_rail *rail, struct error_text *reason) {
  static const struct port_ops ops = {.reserve = verbs_reserve,
                                      .send = verbs_send,
                                      .receive = verbs_receive,
                                      .prepare_sleep = verbs_prepare_sleep,
                                      .reach = verbs_reach,
                                      .format = verbs_format,
                                      .close = verbs_close};
  struct verbs_port *verbs = calloc(1, sizeof *verbs);
  if (!verbs) {
    error_text_from_errno(reason, "allocate a verbs port");
    return NULL;
  }
  verbs->owner = getpid();
  if (!verbs_queues_open(&verbs->queues, rail, reason)) {
    verbs_close(&verbs->port);
    return NULL;
  }
  verbs->port = (struct port){
      .ops = &ops,
      .kind = PORT_VERBS,
      .address = verbs_address_pack(&verbs->queues.address),
      .datagram_bytes = rail->address.mtu,
      /* Slots that wait to be posted again cannot be promised to a sender. */
      .receive_credits = verbs->queues.receive_slots - REPOST_BATCH,
      .flows = 1,
  };
  snprintf(verbs->port.device, sizeof verbs->port.device, "%s", rail->about.name);
  post_all_receives(verbs);
  return &verbs->port;
}
