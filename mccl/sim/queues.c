#include "mccl/sim/queues.h"

#include "mccl/base/container_of.h"
#include "mccl/sim/require.h"
#include "transport/reliable/bytes.h"

struct slot {
  struct link_header header;
  uint64_t arrival_ns;
  size_t bytes, room_bytes;
  void *payload;
};

/* One end of a link, with the messages that it sends. */
struct queue_link {
  struct link link; /* must be first */
  struct member *member;
  struct queue_link *other_end;
  struct link_capacity capacity;
  uint64_t committed, released;
  struct slot slots[];
};

struct member {
  struct transport transport;
  struct link_group group;
  struct queues *queues;
  struct link_capacity capacity[CHANNEL_COUNT];
  struct queue_link **links; /* by peer and channel */
  event_fn wake;
  void *subject;
  uint64_t free_ns; /* when all that it has committed is copied */
  struct queue_counters counters;
};

struct queues {
  struct queues_plan plan;
  uint64_t unreleased;
  struct member members[];
};

static struct queue_link *end_of(struct link *link) { return (struct queue_link *)link; }

static bool is_full(const struct queue_link *end) {
  return end->committed - end->released == end->capacity.messages;
}

static void *reserve(struct link *link, size_t bytes) {
  struct queue_link *end = end_of(link);
  REQUIRE(bytes <= end->capacity.message_bytes, "a message of %zu bytes is too large", bytes);
  if (is_full(end)) return NULL;
  struct slot *slot = &end->slots[end->committed % end->capacity.messages];
  if (!slot->payload || bytes > slot->room_bytes) {
    free(slot->payload);
    slot->room_bytes = bytes;
    slot->payload = allocate(1, max_u64(bytes, sizeof(max_align_t)));
  }
  return slot->payload;
}

static uint64_t schedule_arrival(const struct queue_link *end, size_t bytes) {
  struct member *from = end->member, *to = end->other_end->member;
  const struct queues_plan *plan = &from->queues->plan;
  if (!plan->events) return 0;
  from->free_ns = max_u64(from->free_ns, plan->events->now_ns) +
                  (bytes + sizeof(struct link_header)) * NS_PER_BYTE_AT_1_MBIT / plan->mbit;
  events_add(plan->events, from->free_ns + plan->latency_ns, to->wake, to->subject);
  return from->free_ns + plan->latency_ns;
}

static void commit(struct link *link, const struct link_header *header, const void *payload,
                   size_t bytes) {
  struct queue_link *end = end_of(link);
  void *room = reserve(link, bytes);
  REQUIRE(room, "a message is committed to a full link");
  if (bytes && room != payload) memcpy(room, payload, bytes);
  struct slot *slot = &end->slots[end->committed++ % end->capacity.messages];
  slot->header = *header;
  slot->bytes = bytes;
  slot->arrival_ns = schedule_arrival(end, bytes);
  end->member->counters.messages++;
  end->member->queues->unreleased++;
}

static bool peek(struct link *link, struct link_message *message) {
  const struct queue_link *from = end_of(link)->other_end;
  const struct slot *slot = &from->slots[from->released % from->capacity.messages];
  const struct events *events = from->member->queues->plan.events;
  *message = (struct link_message){&slot->header, slot->payload, slot->bytes};
  return from->released < from->committed && (!events || slot->arrival_ns <= events->now_ns);
}

static void release(struct link *link) {
  struct queue_link *from = end_of(link)->other_end;
  struct queues *queues = from->member->queues;
  REQUIRE(from->released < from->committed, "an empty link is released");
  const struct slot *slot = &from->slots[from->released % from->capacity.messages];
  if (!queues->plan.events)
    memset(slot->payload, 0xdb, slot->bytes);
  else if (is_full(from))
    from->member->wake(from->member->subject);
  from->released++;
  end_of(link)->member->counters.messages++;
  queues->unreleased--;
}

static struct queue_link **find_end(struct member *member, int peer, enum link_channel channel) {
  if (!member->links)
    member->links = allocate(member->queues->plan.ranks * CHANNEL_COUNT, sizeof(struct link *));
  return &member->links[peer * CHANNEL_COUNT + channel];
}

static struct queue_link *make_end(struct member *member, struct link_capacity capacity) {
  static const struct link_ops ops = {
      .reserve = reserve, .commit = commit, .peek = peek, .release = release};
  struct queue_link *end = allocate(1, sizeof *end + capacity.messages * sizeof *end->slots);
  *end = (struct queue_link){.link.ops = &ops, .member = member, .capacity = capacity};
  member->counters.links++;
  return end;
}

static struct link *open_link(struct link_group *group, struct link_peer peer,
                              enum link_channel channel, struct error_text *reason) {
  (void)reason;
  struct member *own = CONTAINER_OF(group, struct member, group);
  struct queue_link **end = find_end(own, peer.process, channel);
  if (*end) return &(*end)->link;
  struct member *other = &own->queues->members[peer.process];
  struct queue_link **other_end = find_end(other, (int)(own - own->queues->members), channel);
  *end = make_end(own, own->capacity[channel]);
  *other_end = make_end(other, own->capacity[channel]);
  (*end)->other_end = *other_end;
  (*other_end)->other_end = *end;
  return &(*end)->link;
}

static struct link_group *open_group(struct transport *transport,
                                     const struct link_group_options *options,
                                     struct error_text *reason) {
  (void)reason;
  struct member *member = CONTAINER_OF(transport, struct member, transport);
  memcpy(member->capacity, options->capacity, sizeof member->capacity);
  member->group.ops = transport->ops;
  return &member->group;
}

/* The receiver of a message needs no notice beyond the one that its commit has scheduled. */
static void flush(struct link_group *group) { (void)group; }

struct transport *queues_transport(struct queues *queues, int rank, event_fn wake, void *subject) {
  static const struct transport_ops ops = {
      .open_group = open_group, .open_link = open_link, .flush = flush};
  struct member *member = &queues->members[rank];
  member->transport.ops = &ops;
  member->wake = wake;
  member->subject = subject;
  return &member->transport;
}

struct queues *queues_create(const struct queues_plan *plan) {
  struct queues *queues = allocate(1, sizeof *queues + plan->ranks * sizeof *queues->members);
  queues->plan = *plan;
  for (int rank = 0; rank < plan->ranks; rank++) queues->members[rank].queues = queues;
  return queues;
}

static void free_end(struct queue_link *end) {
  for (uint32_t i = 0; end && i < end->capacity.messages; i++) free(end->slots[i].payload);
  free(end);
}

void queues_free(struct queues *queues) {
  for (int rank = 0; rank < queues->plan.ranks; rank++) {
    struct queue_link **links = queues->members[rank].links;
    for (int i = 0; links && i < queues->plan.ranks * CHANNEL_COUNT; i++) free_end(links[i]);
    free(links);
  }
  free(queues);
}

struct queue_counters queues_read_counters(const struct queues *queues, int rank) {
  return queues->members[rank].counters;
}

bool queues_are_empty(const struct queues *queues) { return queues->unreleased == 0; }
