#include "mccl/sim/rank.h"

#include "mccl/comm/driver.h"
#include "mccl/sim/faults.h"
#include "mccl/sim/fiber.h"
#include "mccl/sim/prefetch.h"
#include "transport/net/network_peer.h"
#include "transport/reliable/bytes.h"

/* A network that refuses to let an idle rank sleep this many times in a row would waste a core. */
enum { MOST_SLEEPLESS_WAKES = 1000 };

static void run(void *subject);

static void wake_at(struct sim_rank *rank, uint64_t due_ns) {
  due_ns = max_u64(due_ns, sim_rank_now_ns(rank) + rank->team->plan->reaction_ns);
  /* Busy ranks run at the same instants, so that the wire's state stays in cache in between. */
  uint64_t interval_ns = rank->team->interval_ns;
  if (interval_ns && due_ns < rank->ran_ns + interval_ns)
    due_ns = max_u64(due_ns, (rank->ran_ns / interval_ns + 1) * interval_ns);
  if (due_ns >= rank->wake_ns) return;
  rank->wake_ns = due_ns;
  events_add(rank->team->wire->events, due_ns, run, rank);
}

static void wake_soon(void *rank) { wake_at(rank, 0); }

uint64_t sim_rank_clock_ns(void *rank) {
  return sim_rank_now_ns(rank) + ((const struct sim_rank *)rank)->clock_offset_ns;
}

static void wake_by_own_clock(struct sim_rank *rank, uint64_t deadline_ns) {
  if (deadline_ns != NEVER_NS) wake_at(rank, saturating_sub(deadline_ns, rank->clock_offset_ns));
}

static void run(void *subject) {
  struct sim_rank *rank = subject;
  uint64_t now_ns = sim_rank_now_ns(rank);
  if (now_ns != rank->wake_ns) return; /* it has been woken since */
  rank->wake_ns = NEVER_NS;
  rank->ran_ns = now_ns;
  uint64_t resume_ns = faults_resume_ns(rank->team->wire->faults, rank->host, now_ns);
  if (resume_ns > now_ns) {
    wake_at(rank, resume_ns);
  } else if (rank->is_busy) {
    rank->was_woken_while_busy = true;
  } else {
    if (rank->team->interval_ns && rank->network) prefetch_senders(rank->network);
    fiber_resume(rank->fiber);
  }
}

static void end_being_busy(void *subject) {
  struct sim_rank *rank = subject;
  rank->is_busy = false;
  fiber_resume(rank->fiber);
}

/* The rank stands still in the middle of its pass, for as long as the processor would take. */
static void spend(void *subject, unsigned calls, size_t bytes) {
  struct sim_rank *rank = subject;
  const struct processor_costs *costs = &rank->team->plan->costs;
  uint64_t cost_ns =
      calls * costs->call_ns + (costs->mbit ? bytes * NS_PER_BYTE_AT_1_MBIT / costs->mbit : 0);
  if (cost_ns == 0) return;
  rank->is_busy = true;
  events_add(rank->team->wire->events, sim_rank_now_ns(rank) + cost_ns, end_being_busy, rank);
  fiber_yield();
}

struct port_owner sim_rank_port_owner(struct sim_rank *rank) {
  return (struct port_owner){
      .rank = rank->rank, .host = rank->host, .wake = wake_soon, .spend = spend, .subject = rank};
}

/* Returns when a spinning rank would next find something to do, by its own clock. */
static uint64_t next_work_ns(struct sim_rank *rank) {
  const struct network *network = rank->network;
  if (!network) return NEVER_NS;
  uint64_t due_ns = network->queue_can_move ? 0 : timer_heap_deadline(&network->timers);
  unsigned ports = network->endpoint.port_count;
  for (unsigned i = 0; i < ports; i++) {
    if (STAILQ_EMPTY(&((const struct sim_port *)network->endpoint.ports[i])->unread)) continue;
    const struct port_schedule *schedule = &network->schedules[i];
    bool is_idle = ports > 1 && sim_rank_clock_ns(rank) >= schedule->active_until_ns;
    due_ns = min_u64(due_ns, is_idle ? schedule->next_poll_ns : 0);
  }
  return due_ns;
}

static void fall_asleep(struct sim_rank *rank) {
  if (!rank->network) return;
  struct transport *network = network_transport(rank->network);
  struct pollfd fds[TRANSPORT_MAX_DESCRIPTORS];
  uint64_t deadline_ns;
  network->ops->prepare_sleep(network, fds, &deadline_ns);
  rank->sleepless_wakes = deadline_ns > sim_rank_clock_ns(rank) ? 0 : rank->sleepless_wakes + 1;
  REQUIRE(rank->sleepless_wakes < MOST_SLEEPLESS_WAKES, "rank %d is idle and cannot sleep",
          rank->rank);
  wake_by_own_clock(rank, deadline_ns);
}

/* One poll ends with the first message that is complete. */
static void read_arrivals(struct sim_rank *rank) {
  for (int i = 0; i < rank->team->count && transport_poll(network_transport(rank->network)); i++)
    continue;
}

static void after_pass(struct scheduler *scheduler, enum movement movement) {
  struct sim_rank *rank = (struct sim_rank *)scheduler;
  struct rank_team *team = rank->team;
  const struct rank_plan *plan = team->plan;
  if (plan->on_pass && plan->on_pass(rank)) movement = MOVED_OPERATIONS;
  if (team->interval_ns && rank->network && rank->comm->progress.running &&
      movement != MOVED_NOTHING)
    read_arrivals(rank);
  uint64_t now_ns = sim_rank_now_ns(rank);
  if (movement == MOVED_OPERATIONS) team->worked_ns = max_u64(team->worked_ns, now_ns);
  if (movement != MOVED_NOTHING) {
    rank->moved_ns = now_ns;
    rank->sleepless_wakes = 0;
    if (++rank->passes < plan->passes) return;
    wake_soon(rank);
  } else if (now_ns < rank->moved_ns + plan->spin_ns) {
    wake_by_own_clock(rank, next_work_ns(rank));
    wake_at(rank, rank->moved_ns + plan->spin_ns);
  } else {
    fall_asleep(rank);
  }
  if (rank->was_woken_while_busy) wake_soon(rank);
  rank->was_woken_while_busy = false;
  rank->passes = 0;
  fiber_yield();
}

static void wait_for_change(struct sim_rank *rank, const _Atomic uint32_t *word) {
  driver_wait(&rank->comm->progress, (struct wait_goal){word, *word, NEVER_NS, false}, DRIVE_WAIT);
}

void sim_rank_meet(struct sim_rank *rank) {
  struct rank_team *team = rank->team;
  if (++team->meeting < team->count) {
    wait_for_change(rank, &team->meetings);
    return;
  }
  team->meeting = 0;
  team->meetings++;
  for (int r = 0; r < team->count; r++) {
    team->ranks[r].ran_ns = 0;
    wake_soon(&team->ranks[r]);
  }
  fiber_yield();
}

static void end_pause(void *subject) {
  struct sim_rank *rank = subject;
  rank->pauses_ended++;
  wake_soon(rank);
}

void sim_rank_pause(struct sim_rank *rank, uint64_t duration_ns) {
  uint64_t end_ns = sim_rank_now_ns(rank) + duration_ns;
  rank->team->worked_ns = max_u64(rank->team->worked_ns, end_ns);
  events_add(rank->team->wire->events, end_ns, end_pause, rank);
  wait_for_change(rank, &rank->pauses_ended);
}

static void live(void *subject) {
  struct sim_rank *rank = subject;
  rank->team->plan->program(rank);
  rank->team->finished++;
  wait_for_change(rank, &rank->team->stopped);
}

void sim_rank_start(struct sim_rank *rank) {
  rank->scheduler.after_pass = after_pass;
  rank->fiber = fiber_create(live, rank);
  rank->wake_ns = NEVER_NS;
  wake_at(rank, rank->team->plan->start_ns);
}

void sim_rank_stop(struct sim_rank *rank) {
  REQUIRE(!fiber_resume(rank->fiber), "rank %d is stopped in the middle of its work", rank->rank);
  fiber_free(rank->fiber);
}
