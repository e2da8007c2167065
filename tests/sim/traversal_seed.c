/* Derives from a seed a ring of ranks behind firewalls and NATs, and the faults that strike while
 * they exchange messages. Every message must arrive. Pairs must get by on TCP while UDP is blocked,
 * go back to UDP afterwards, and never take TCP without cause. */
#include "mccl/sim/dice.h"
#include "tests/sim/chatter.h"
#include "tests/sim/cipher_watch.h"
#include "tests/sim/middleboxes.h"
#include "tests/sim/simulations.h"
#include "tests/support/networks.h"

enum { MESSAGE_BYTES = 20000, MOST_SLEEPLESS_WAKES = 1000, STAGES = 6 };

#define REACTION_NS (20 * NS_PER_US)
/* This covers several stalled streams, and the longest interval between signals. */
#define RECOVERY_NS (60 * NS_PER_S)

struct member {
  struct network *network;
  struct link_group *group;
  struct chatter chatter;
  uint64_t wake_ns, paused_until_ns;
  unsigned sleepless_wakes;
};

struct ring {
  struct internet internet; /* must be first */
  struct member members[MOST_SITES];
  bool traced, has_ended;
};

static const char *const FAULT_NAMES[TRAVERSAL_FAULTS] = {
    "UDP blocked", "UDP blocked one way", "rebinding", "cut streams", "stalled streams",
    "pause",       "long idleness"};

const char *traversal_fault_name(enum traversal_fault fault) { return FAULT_NAMES[fault]; }

static struct ring *ring_of(const struct site *site) { return (struct ring *)site->internet; }

static uint64_t now_ns(void *ring) {
  return ((struct ring *)ring)->internet.events.now_ns + NS_PER_S;
}

static void run_member(void *subject);

static void wake_at(struct site *site, uint64_t due_ns) {
  struct events *events = &site->internet->events;
  struct member *member = &ring_of(site)->members[site->rank];
  if (due_ns < events->now_ns + REACTION_NS) due_ns = events->now_ns + REACTION_NS;
  if (due_ns < member->paused_until_ns) due_ns = member->paused_until_ns;
  if (due_ns >= member->wake_ns || ring_of(site)->has_ended) return;
  member->wake_ns = due_ns;
  events_add(events, due_ns, run_member, site);
}

static void wake_soon(void *site) { wake_at(site, 0); }

static void run_member(void *subject) {
  struct site *site = subject;
  struct ring *ring = ring_of(site);
  struct member *member = &ring->members[site->rank];
  if (ring->internet.events.now_ns != member->wake_ns || ring->has_ended) return;
  member->wake_ns = NEVER_NS;
  bool moved = false;
  while (chatter_receive(&member->chatter) || chatter_send(&member->chatter)) moved = true;
  member->group->ops->flush(member->group);
  moved |= net_poll(member->network);
  struct pollfd fds[TRANSPORT_MAX_DESCRIPTORS];
  uint64_t deadline_ns = 0;
  if (!moved) net_prepare_sleep(member->network, fds, &deadline_ns);
  member->sleepless_wakes = moved || deadline_ns > now_ns(ring) ? 0 : member->sleepless_wakes + 1;
  REQUIRE(member->sleepless_wakes < MOST_SLEEPLESS_WAKES, "rank %d is idle and cannot sleep",
          site->rank);
  if (deadline_ns != NEVER_NS) wake_at(site, deadline_ns > NS_PER_S ? deadline_ns - NS_PER_S : 0);
}

static void set_flag(void *flag) { *(bool *)flag = true; }

static void run_for(struct ring *ring, uint64_t span_ns) {
  struct events *events = &ring->internet.events;
  bool is_over = false;
  events_add(events, events->now_ns + span_ns, set_flag, &is_over);
  while (!is_over) events_step(events);
}

static void add_messages(struct ring *ring, uint64_t count) {
  for (int rank = 0; rank < ring->internet.site_count; rank++) {
    ring->members[rank].chatter.messages += count;
    wake_soon(&ring->internet.sites[rank]);
  }
}

static void finish_messages(struct ring *ring) {
  struct events *events = &ring->internet.events;
  uint64_t deadline_ns = events->now_ns + RECOVERY_NS;
  for (int rank = 0; rank < ring->internet.site_count; rank++) {
    const struct member *member = &ring->members[rank];
    while (!chatter_is_done(&member->chatter) || !net_is_settled(member->network))
      REQUIRE(events_step(events) && events->now_ns < deadline_ns,
              "rank %d has sent %" PRIu64 " and received %" PRIu64 " of %" PRIu64 " messages", rank,
              member->chatter.sent, member->chatter.received, member->chatter.messages);
  }
}

static bool all_use_udp(const struct ring *ring) {
  int ranks = ring->internet.site_count;
  for (int rank = 0; rank < ranks; rank++)
    if (strcmp(net_kind_name(ring->members[rank].network, (rank + 1) % ranks), "udp") != 0)
      return false;
  return true;
}

static void await_udp(struct ring *ring) {
  uint64_t deadline_ns = ring->internet.events.now_ns + RECOVERY_NS;
  do {
    REQUIRE(ring->internet.events.now_ns < deadline_ns, "a pair stays on TCP although UDP passes");
    add_messages(ring, 2);
    finish_messages(ring);
    run_for(ring, 100 * NS_PER_MS);
  } while (!all_use_udp(ring));
}

/* TCP needs one end that can be dialled. */
static bool can_use_tcp(const struct internet *internet, int rank) {
  int ranks = internet->site_count;
  return internet->sites[rank].middlebox == NO_MIDDLEBOX ||
         (internet->sites[(rank + 1) % ranks].middlebox == NO_MIDDLEBOX &&
          internet->sites[(rank + ranks - 1) % ranks].middlebox == NO_MIDDLEBOX);
}

static void block_udp(struct ring *ring, struct site *site, enum traversal_fault fault) {
  uint64_t *random = &ring->internet.random;
  site->drops_udp_in = fault != TRAVERSAL_ONE_WAY || one_in(random, 2);
  site->drops_udp_out = fault != TRAVERSAL_ONE_WAY || !site->drops_udp_in;
  for (int i = 0; i < 8; i++) {
    add_messages(ring, 8);
    run_for(ring, draw_between(random, ring->internet.delay_ns, NS_PER_S));
    if (fault == TRAVERSAL_CUT && one_in(random, 3)) site_cut_streams(site);
    if (fault == TRAVERSAL_STALL && one_in(random, 3)) site_stall_streams(site);
  }
  if (can_use_tcp(&ring->internet, site->rank) && !one_in(random, 4)) finish_messages(ring);
  site->drops_udp_in = site->drops_udp_out = false;
}

/* Mappings would expire in that time, unless they are kept alive. */
static void stay_idle(struct ring *ring) {
  struct internet *internet = &ring->internet;
  bool is_kept_alive = !internet->loss_permille && !internet->raced_permille;
  for (int rank = 0; rank < internet->site_count; rank++)
    is_kept_alive &= internet->sites[rank].middlebox != STATEFUL_FIREWALL;
  finish_messages(ring);
  run_for(ring, 100 * NS_PER_S);
  uint64_t refused = internet->refused_data;
  add_messages(ring, 1);
  finish_messages(ring);
  REQUIRE(!is_kept_alive || internet->refused_data == refused, "a NAT's mapping has expired");
}

static void strike(struct ring *ring, enum traversal_fault fault) {
  struct internet *internet = &ring->internet;
  uint64_t *random = &internet->random, fallbacks = internet->fallbacks;
  struct site *site = &internet->sites[draw_below(random, internet->site_count)];
  add_messages(ring, draw_between(random, 1, 100));
  run_for(ring, draw(random) % (8 * internet->delay_ns));
  if (ring->traced)
    printf("%10.3f ms  %s at rank %d\n", (double)internet->events.now_ns / NS_PER_MS,
           FAULT_NAMES[fault], site->rank);
  if (fault == TRAVERSAL_REBINDING) {
    site_rebind(site);
  } else if (fault == TRAVERSAL_PAUSE) {
    ring->members[site->rank].paused_until_ns =
        internet->events.now_ns + draw_between(random, 100 * NS_PER_MS, 10 * NS_PER_S);
    ring->members[site->rank].wake_ns = NEVER_NS;
    wake_soon(site);
  } else if (fault == TRAVERSAL_IDLENESS) {
    stay_idle(ring);
  } else {
    block_udp(ring, site, fault);
    fallbacks = UINT64_MAX;
  }
  await_udp(ring);
  REQUIRE(internet->fallbacks <= fallbacks || internet->raced_permille || internet->loss_permille,
          "a pair takes TCP after %s", FAULT_NAMES[fault]);
}

/* Rank 0 is public. No hole can be punched to a symmetric NAT, so its neighbours are public too. */
static void draw_middleboxes(uint64_t *random, int ranks, enum middlebox kinds[MOST_SITES]) {
  for (int rank = 1; rank < ranks; rank++) kinds[rank] = draw_below(random, MIDDLEBOX_KINDS);
  for (int rank = 1; rank < ranks; rank++)
    if (kinds[rank] == SYMMETRIC_NAT && (kinds[rank - 1] || kinds[(rank + 1) % ranks]))
      kinds[rank] = CONE_NAT;
}

static void start_ring(struct ring *ring, int ranks) {
  uint64_t *random = &ring->internet.random;
  enum middlebox kinds[MOST_SITES] = {NO_MIDDLEBOX};
  draw_middleboxes(random, ranks, kinds);
  struct secret secret = {{7}};
  struct net_address addresses[MOST_SITES];
  struct error_text reason;
  for (int rank = 0; rank < ranks; rank++) {
    if (ring->traced) printf("rank %d has middlebox %d\n", rank, kinds[rank]);
    struct network_parts parts = {
        .salt = {rank}, .now_ns = now_ns, .clock_context = ring, .limits = PROTOCOL_DEFAULTS};
    struct network_options options = {.ranks = ranks};
    struct site *site = internet_add_site(&ring->internet, kinds[rank], &parts, &options);
    site->wake = wake_soon;
    network_inbox_init(&site->inbox, rank, ranks, &secret);
    struct member *member = &ring->members[rank];
    member->wake_ns = NEVER_NS;
    member->network = network_build(&options, &parts, &addresses[rank], &reason);
    REQUIRE(member->network, "%s", reason.text);
    member->group = net_open_group(member->network, rank, (struct link_capacity){MESSAGE_BYTES, 8});
  }
  for (int rank = 0; rank < ranks; rank++) {
    struct member *member = &ring->members[rank];
    REQUIRE(network_join(member->network, &secret, addresses, &reason), "%s", reason.text);
    int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
    member->chatter =
        (struct chatter){.most_bytes = MESSAGE_BYTES, .rank = rank, .previous = previous};
    member->chatter.to_next = net_open_link(member->group, next, next, CHANNEL_POINT_TO_POINT);
    member->chatter.from_previous =
        net_open_link(member->group, previous, previous, CHANNEL_POINT_TO_POINT);
  }
}

static void end_ring(struct ring *ring) {
  ring->has_ended = true;
  while (events_step(&ring->internet.events)) continue;
  for (int rank = 0; rank < ring->internet.site_count; rank++) {
    net_close(ring->members[rank].network);
    network_inbox_free(&ring->internet.sites[rank].inbox);
  }
  events_free(&ring->internet.events);
  free(ring);
}

void traversal_seed_run(uint64_t seed, bool traced, struct tally *tally) {
  struct ring *ring = allocate(1, sizeof *ring);
  struct internet *internet = &ring->internet;
  uint64_t *random = &internet->random;
  *random = seed;
  ring->traced = traced;
  internet->delay_ns = draw_between(random, 10 * NS_PER_US, 80 * NS_PER_MS);
  internet->stream_buffer_bytes = draw_between(random, 1 << 10, 1 << 20);
  internet->flows = DRAW_ONE_OF(random, 1, 4);
  internet->loss_permille = (int)DRAW_ONE_OF(random, 0, 0, 0, 10, 50);
  internet->signal_loss_permille = (int)DRAW_ONE_OF(random, 0, 200);
  internet->raced_permille = (int)DRAW_ONE_OF(random, 0, 0, 0, 300);
  if (traced)
    printf("%" PRIu64 " ns each way, %u flows; of 1000, %d datagrams are lost and %d raced, and %d "
           "signals lost\n",
           internet->delay_ns, internet->flows, internet->loss_permille, internet->raced_permille,
           internet->signal_loss_permille);
  cipher_watch_start(PROTOCOL_DEFAULTS.epoch_bits);
  start_ring(ring, 2 + draw_below(random, MOST_SITES - 1));
  await_udp(ring);
  for (int stage = 0; stage < STAGES; stage++) {
    enum traversal_fault fault = draw_below(random, TRAVERSAL_FAULTS);
    strike(ring, fault);
    tally->traversal_faults[fault]++;
  }
  tally->changes_to_tcp += internet->fallbacks;
  tally->changes_to_udp += internet->returns;
  tally->restarted_streams += internet->restarts;
  tally->history += internet->events.now_ns + internet->events.made;
  end_ring(ring);
}
