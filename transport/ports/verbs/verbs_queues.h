/* A verbs port's resources on its device: a queue pair, two completion queues and a registered
 * buffer pool. The port owns them, and one thread at a time may use them. */
#ifndef TRANSPORT_PORTS_VERBS_VERBS_QUEUES_H
#define TRANSPORT_PORTS_VERBS_VERBS_QUEUES_H

#include "transport/ports/verbs/verbs_devices.h"

enum {
  VERBS_GRH_BYTES = 40,      /* the device writes the routing header in front of each datagram */
  VERBS_HEADROOM_BYTES = 64, /* room for that header, keeping the datagram cache-aligned */
};

struct verbs_queues {
  struct ibv_context *context;
  struct ibv_pd *domain;
  struct ibv_comp_channel *channel; /* of both completion queues; never blocks */
  struct ibv_cq *sent, *received;
  struct ibv_qp *pair;
  struct ibv_mr *region;
  uint8_t *pool; /* the send slots, then the receive slots */
  size_t pool_bytes;
  unsigned send_slots, receive_slots; /* powers of two; each has a place in its work queue */
  uint32_t inline_bytes;
  uint8_t port_number, gid_index;
  uint8_t traffic_class, service_level;
  struct verbs_address address;
};

/* `queues` must start zeroed, and must be closed whether or not this succeeds. */
bool verbs_queues_open(struct verbs_queues *queues, const struct verbs_rail *rail,
                       struct error_text *reason);
/* Destroys only the queue pair, after which the address handles can be destroyed safely. */
void verbs_queues_halt(struct verbs_queues *queues);
void verbs_queues_close(struct verbs_queues *queues);

/* Takes the pair from any state to "ready", with every queue empty. On some devices that needs a
 * new pair, whose number then replaces the old one in `address`. Sets errno on failure. */
bool verbs_queues_restart(struct verbs_queues *queues);

static inline uint8_t *verbs_send_slot(const struct verbs_queues *queues, size_t slot) {
  return queues->pool + slot * queues->address.mtu;
}

/* Returns where the device writes the datagram of a receive slot. */
static inline uint8_t *verbs_receive_slot(const struct verbs_queues *queues, size_t slot) {
  return verbs_send_slot(queues, queues->send_slots + slot) + (slot + 1) * VERBS_HEADROOM_BYTES;
}

#endif
