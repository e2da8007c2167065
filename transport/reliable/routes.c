/* Pairing local ports with a peer's. This chooses what to probe, and the probes show what works. */
#include <string.h>

#include "transport/reliable/net_address.h"

struct pairing {
  const struct net_address_info *peer;
  struct port *const *ports;
  unsigned port_count;
  enum port_reach reach[MAX_PORTS][MAX_PORTS]; /* by local port, then the peer's */
  bool only_fallback[MAX_PORTS][MAX_PORTS];
  int remote_of[MAX_PORTS]; /* the peer's port for each local port, or -1 */
};

static void exclude(struct pairing *pairing, unsigned local, unsigned remote) {
  enum port_kind kind = pairing->ports[local]->kind;
  bool are_first = kind != PORT_VERBS && pairing->reach[local][remote] != REACH_NONE;
  for (unsigned other = 0; other < local; other++) are_first &= pairing->ports[other]->kind != kind;
  for (unsigned other = 0; other < remote; other++)
    are_first &= pairing->peer->ports[other].kind != kind;
  pairing->only_fallback[local][remote] |= are_first;
  pairing->reach[local][remote] = REACH_NONE;
}

/* A packet to an address that this host has too, such as docker0's, comes back to this host. So
 * such an address is used only if the peer has no other, which means that it is on this host or
 * behind a NAT. Each rank's first address is the one that reached the others at start-up, so those
 * two stay as a fallback, for a peer whose public address is learnt later. */
static void exclude_duplicate_addresses(struct pairing *pairing, enum port_kind kind) {
  bool shared[MAX_PORTS] = {false}, elsewhere = false;
  for (unsigned remote = 0; remote < pairing->peer->port_count; remote++) {
    if (pairing->peer->ports[remote].kind != kind) continue;
    for (unsigned local = 0; local < pairing->port_count; local++)
      shared[remote] |= pairing->reach[local][remote] == REACH_SELF;
    elsewhere |= !shared[remote];
  }
  for (unsigned local = 0; elsewhere && local < pairing->port_count; local++) {
    bool duplicate = false;
    for (unsigned remote = 0; remote < pairing->peer->port_count; remote++)
      duplicate |= shared[remote] && pairing->reach[local][remote] == REACH_SELF;
    for (unsigned remote = 0; remote < pairing->peer->port_count; remote++)
      if (shared[remote] || duplicate) exclude(pairing, local, remote);
  }
}

static void classify_pairs(struct pairing *pairing) {
  for (unsigned local = 0; local < pairing->port_count; local++) {
    const struct port *port = pairing->ports[local];
    pairing->remote_of[local] = -1;
    for (unsigned remote = 0; remote < pairing->peer->port_count; remote++)
      if (pairing->peer->ports[remote].kind == port->kind)
        pairing->reach[local][remote] =
            port->ops->reach(port, &pairing->peer->ports[remote].address);
  }
  for (enum port_kind kind = 0; kind < PORT_KINDS; kind++)
    exclude_duplicate_addresses(pairing, kind);
}

/* Returns whether a route between these ports would share a device or a peer port with a route
 * already chosen. With `first_only`, any chosen route of the same kind counts. */
static bool is_taken(const struct pairing *pairing, unsigned local, unsigned remote,
                     bool first_only) {
  const struct port *port = pairing->ports[local];
  for (unsigned other = 0; other < pairing->port_count; other++) {
    if (pairing->remote_of[other] < 0 || pairing->ports[other]->kind != port->kind) continue;
    if (first_only || pairing->remote_of[other] == (int)remote ||
        strcmp(pairing->ports[other]->device, port->device) == 0)
      return true;
  }
  return false;
}

static void pair_up(struct pairing *pairing, enum port_reach reach, bool first_only) {
  for (unsigned local = 0; local < pairing->port_count; local++)
    for (unsigned remote = 0; remote < pairing->peer->port_count; remote++)
      if (pairing->reach[local][remote] == reach && !is_taken(pairing, local, remote, first_only))
        pairing->remote_of[local] = (int)remote;
}

unsigned net_address_find_routes(const struct net_address_info *peer, struct port *const *ports,
                                 unsigned port_count, struct route routes[MAX_PATHS]) {
  struct pairing pairing = {.peer = peer, .ports = ports, .port_count = port_count};
  classify_pairs(&pairing);
  pair_up(&pairing, REACH_SELF, false);
  pair_up(&pairing, REACH_DIRECT, false);
  pair_up(&pairing, REACH_ROUTED, !peer->ports_named);

  /* The list is bounded, so each rail's flow 0 comes first, then the fallbacks, then other
   * flows. */
  unsigned count = 0;
  for (unsigned local = 0; local < port_count; local++)
    if (pairing.remote_of[local] >= 0)
      routes[count++] = (struct route){.local = local, .remote = pairing.remote_of[local]};
  unsigned rails = count;
  for (unsigned local = 0; local < port_count; local++)
    for (unsigned remote = 0; remote < peer->port_count && count < MAX_PATHS / 2; remote++)
      if ((pairing.reach[local][remote] != REACH_NONE || pairing.only_fallback[local][remote]) &&
          pairing.remote_of[local] != (int)remote)
        routes[count++] = (struct route){.local = local, .remote = remote, .fallback = true};
  for (unsigned flow = 1; flow < MAX_PATHS; flow++)
    for (unsigned rail = 0; rail < rails && count < MAX_PATHS; rail++)
      if (flow < ports[routes[rail].local]->flows) {
        routes[count] = routes[rail];
        routes[count++].flow = flow;
      }
  return count;
}
