/* Runs executors alone, on any topology, with tiny tiles, over queues that hold no more than they
 * promise. A random rank takes each turn. If a whole round moves nothing, they have deadlocked. */
#include "tests/sim/dice.h"
#include "tests/sim/fingerprints.h"
#include "tests/sim/simulations.h"
#include "tests/sim/worker.h"

/* Enough for the trees, which the library chooses only for many ranks. */
enum { MOST_RANKS = 24 };

struct slot {
  struct link_header header;
  size_t bytes;
  void *payload;
};

struct queue {
  struct link_capacity capacity;
  uint64_t committed, released;
  struct slot *slots;
};

struct queue_link {
  struct link link;
  struct queue *out, *in;
};

struct member {
  struct worker *worker;
  int eagerness; /* the most steps that it takes in a turn */
  struct queue out[MOST_RANKS];
  struct queue_link links[MOST_RANKS];
};

static struct queue_link *ends_of(struct link *link) { return (struct queue_link *)link; }

static void *reserve(struct link *link, size_t bytes) {
  struct queue *queue = ends_of(link)->out;
  REQUIRE(bytes <= queue->capacity.message_bytes, "a message of %zu bytes is too large", bytes);
  if (queue->committed - queue->released == queue->capacity.messages) return NULL;
  struct slot *slot = &queue->slots[queue->committed % queue->capacity.messages];
  if (!slot->payload) slot->payload = allocate(1, queue->capacity.message_bytes);
  return slot->payload;
}

static void commit(struct link *link, const struct link_header *header, const void *payload,
                   size_t bytes) {
  struct queue *queue = ends_of(link)->out;
  void *room = reserve(link, bytes);
  REQUIRE(room, "a message is committed to a full link");
  if (bytes) memmove(room, payload, bytes);
  queue->slots[queue->committed++ % queue->capacity.messages] = (struct slot){*header, bytes, room};
}

static bool peek(struct link *link, struct link_message *message) {
  const struct queue *queue = ends_of(link)->in;
  const struct slot *slot = &queue->slots[queue->released % queue->capacity.messages];
  *message = (struct link_message){&slot->header, slot->payload, slot->bytes};
  return queue->released < queue->committed;
}

/* The payload is overwritten, so that any later use of it gives a wrong result. */
static void release(struct link *link) {
  struct queue *queue = ends_of(link)->in;
  REQUIRE(queue->released < queue->committed, "an empty link is released");
  struct slot *slot = &queue->slots[queue->released++ % queue->capacity.messages];
  memset(slot->payload, 0xdb, slot->bytes);
}

static struct link *open_link(void *member, int peer, enum link_channel channel) {
  (void)channel;
  return &((struct member *)member)->links[peer].link;
}

/* One host, a host for each rank, or hosts of unequal size whose ranks are interleaved. */
static void draw_leaders(uint64_t *random, int ranks, int *leaders) {
  int joining_odds = (int)DRAW_ONE_OF(random, 1, 2, 2, 3, INT32_MAX);
  for (int r = 0; r < ranks; r++)
    leaders[r] = r > 0 && one_in(random, joining_odds) ? leaders[draw_below(random, r)] : r;
}

static struct program draw_program(uint64_t *random, int ranks) {
  struct program program = program_draw(random, ranks, draw_between(random, 64, 8192));
  program.capacity[CHANNEL_COLLECTIVE].message_bytes = 16 * draw_between(random, 1, 32);
  program.capacity[CHANNEL_COLLECTIVE].messages = draw_between(random, 2, 16);
  /* So that messages of a few tiles lie on both sides of every choice of algorithm. */
  program.round_cost_bytes = draw_between(random, 16, 1 << 16);
  return program;
}

static void make_links(struct member *members, int ranks, struct link_capacity capacity) {
  static const struct link_ops ops = {
      .reserve = reserve, .commit = commit, .peek = peek, .release = release};
  for (int from = 0; from < ranks; from++) {
    for (int to = 0; to < ranks; to++) {
      struct queue *out = &members[from].out[to];
      *out = (struct queue){capacity, .slots = allocate(capacity.messages, sizeof *out->slots)};
      members[from].links[to] = (struct queue_link){{.ops = &ops}, out, &members[to].out[from]};
    }
  }
}

static bool take_turn(uint64_t *random, struct member *member) {
  int steps = 1 + draw_below(random, member->eagerness), taken = 0;
  while (taken < steps && worker_step(member->worker)) taken++;
  return taken > 0;
}

/* Returns a fingerprint of the turns that moved something. */
static uint64_t run_until_still(uint64_t *random, struct member *members, int ranks) {
  uint64_t history = 0;
  for (int still = 0, rank = 0; still < ranks;) {
    rank = still ? (rank + 1) % ranks : draw_below(random, ranks);
    bool moved = take_turn(random, &members[rank]);
    still = moved ? 0 : still + 1;
    if (moved) history = fingerprint(history, &rank, sizeof rank);
  }
  return history;
}

static void dismiss(struct member *members, int rank, int ranks) {
  for (int to = 0; to < ranks; to++) {
    struct queue *queue = &members[rank].out[to];
    REQUIRE(queue->released == queue->committed, "rank %d never reads a message of rank %d", to,
            rank);
    for (uint32_t i = 0; i < queue->capacity.messages; i++) free(queue->slots[i].payload);
    free(queue->slots);
  }
  worker_free(members[rank].worker);
}

void executor_seed_run(uint64_t seed, bool traced, struct tally *tally) {
  uint64_t random = seed;
  int ranks = 1 + draw_below(&random, one_in(&random, 4) ? MOST_RANKS : 8), leaders[MOST_RANKS];
  draw_leaders(&random, ranks, leaders);
  struct program program = draw_program(&random, ranks);
  program.leaders = leaders;
  if (traced) program_print(&program);
  struct member *members = allocate(ranks, sizeof *members);
  make_links(members, ranks, program.capacity[CHANNEL_COLLECTIVE]);
  for (int r = 0; r < ranks; r++) {
    members[r].eagerness = (int)draw_between(&random, 1, 256);
    members[r].worker =
        worker_create(&program, r, (struct link_source){.open = open_link, .context = &members[r]});
  }

  tally->history += run_until_still(&random, members, ranks);
  tally->calls += program.call_count;
  bool done = true;
  for (int r = 0; r < ranks; r++) {
    worker_print_wait(members[r].worker);
    done &= worker_is_done(members[r].worker);
  }
  REQUIRE(done, "the executors deadlock");
  for (int r = 0; r < ranks; r++) dismiss(members, r, ranks);
  free(members);
}
