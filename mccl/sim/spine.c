#include "mccl/sim/spine.h"

#include <math.h>

#include "mccl/sim/draw.h"
#include "mccl/sim/wire.h"
#include "transport/reliable/bytes.h"

enum direction { UP, DOWN, DIRECTIONS };

struct spine {
  int hosts_per_leaf;
  unsigned rails, cables; /* of each leaf and rail */
  double share;           /* of a host's rate that one cable has */
  event_fn on_leaf;
  uint64_t free_ns[]; /* by leaf, rail, cable and direction: when it has sent all that it holds */
};

struct spine *spine_create(struct spine_plan plan, int hosts, unsigned rails) {
  if (plan.hosts_per_leaf == 0 || hosts <= plan.hosts_per_leaf) return NULL;
  size_t leaves = (hosts + plan.hosts_per_leaf - 1) / plan.hosts_per_leaf;
  double host_rates = plan.hosts_per_leaf / plan.oversubscription;
  unsigned cables = (unsigned)ceil(host_rates);
  struct spine *spine =
      allocate(1, sizeof *spine + leaves * rails * cables * DIRECTIONS * sizeof *spine->free_ns);
  *spine = (struct spine){plan.hosts_per_leaf, rails, cables, .share = host_rates / cables};
  return spine;
}

static int leaf_of(const struct spine *spine, const struct sim_port *port) {
  return port->owner.host / spine->hosts_per_leaf;
}

/* Each of the two cables is as long as a host's, which is half of the rail's latency. */
static void cross(struct datagram *datagram, enum direction direction, event_fn next) {
  struct wire *wire = datagram->from->wire;
  struct spine *spine = wire->spine;
  const struct sim_port *near = direction == UP ? datagram->from : datagram->to;
  const struct rail *rail = &wire->topology.rails[near->rail];
  uint64_t hash = draw_at(draw_at(datagram->from->number, datagram->to->number), datagram->flow);
  size_t cable = ((size_t)leaf_of(spine, near) * spine->rails + near->rail) * spine->cables +
                 hash % spine->cables;
  uint64_t *free_ns = &spine->free_ns[cable * DIRECTIONS + direction];
  double bytes_per_ns = (double)rail->mbit * spine->share / NS_PER_BYTE_AT_1_MBIT;
  uint64_t now_ns = wire->events->now_ns;
  if ((double)saturating_sub(*free_ns, now_ns) * bytes_per_ns > (double)rail->queue_bytes) {
    wire->counters.queue_drops++;
    datagram_drop(datagram, "queue full");
    return;
  }
  *free_ns = max_u64(*free_ns, now_ns) +
             (uint64_t)ceil((double)(datagram->size + FRAMING_BYTES) / bytes_per_ns);
  events_add(wire->events, *free_ns + rail->latency_ns / 2, next, datagram);
}

static void reach_spine(void *subject) {
  struct datagram *datagram = subject;
  cross(datagram, DOWN, datagram->from->wire->spine->on_leaf);
}

void spine_forward(struct spine *spine, struct datagram *datagram, event_fn on_leaf) {
  const struct sim_port *from = datagram->from;
  if (!spine || from->wire->topology.rails[from->rail].direct.group ||
      leaf_of(spine, from) == leaf_of(spine, datagram->to)) {
    on_leaf(datagram);
    return;
  }
  spine->on_leaf = on_leaf;
  cross(datagram, UP, reach_spine);
}
