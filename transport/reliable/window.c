#include "transport/reliable/window.h"

#include "transport/os/clock.h"
#include "transport/reliable/bytes.h"
#include "transport/reliable/packet.h"

/* One round trip's messages are on the wire, and repairing a loss takes up to two more. */
enum { ROUND_TRIPS = 3 };

/* A sender takes about this long to act on new credit, which the round trip does not include. */
#define REACTION_NS (100 * NS_PER_US)
/* A stream is idle after this long without a message, and four round trips more. */
#define IDLE_NS (10 * NS_PER_MS)

void window_pool_init(struct window_pool *pool, uint64_t bytes) {
  *pool = (struct window_pool){.bytes = bytes};
  TAILQ_INIT(&pool->holders);
}

void window_init(struct window *window, struct window_pool *pool, struct link_capacity capacity,
                 uint64_t released) {
  *window = (struct window){.pool = pool,
                            .capacity = capacity,
                            .messages = capacity.messages,
                            .advertised = released + capacity.messages,
                            .promised = released + capacity.messages,
                            .measured_released = released};
}

static uint64_t bytes_per_message(const struct window *window) {
  return window->capacity.message_bytes + sizeof(struct link_header);
}

static void set_extra(struct window *window, uint32_t extra) {
  struct window_pool *pool = window->pool;
  if (extra && !window->extra) {
    TAILQ_INSERT_TAIL(&pool->holders, window, holder);
    pool->holder_count++;
  } else if (!extra && window->extra) {
    TAILQ_REMOVE(&pool->holders, window, holder);
    pool->holder_count--;
  }
  pool->granted_bytes -= window->extra * bytes_per_message(window);
  pool->granted_bytes += extra * bytes_per_message(window);
  window->extra = extra;
}

static void update_charge(struct window *window, uint64_t released) {
  uint64_t messages = max_u64(window->messages, saturating_sub(window->promised, released));
  set_extra(window, messages - window->capacity.messages);
}

void window_clear(struct window *window) {
  window->messages = window->capacity.messages;
  window->promised = 0;
  set_extra(window, 0);
}

static void move_to_back(struct window *window) {
  TAILQ_REMOVE(&window->pool->holders, window, holder);
  TAILQ_INSERT_TAIL(&window->pool->holders, window, holder);
}

/* Returns the most extra messages that the window can have now: what is free, up to an equal part
 * of the pool. */
static uint64_t affordable_extra(const struct window *window) {
  const struct window_pool *pool = window->pool;
  uint64_t each = bytes_per_message(window);
  uint64_t share = pool->bytes / (pool->holder_count + !window->extra) / each;
  return min_u64(share, window->extra + (pool->bytes - pool->granted_bytes) / each);
}

struct window *window_resize(struct window *window, uint64_t released, uint64_t round_trip_ns,
                             uint64_t now_ns) {
  uint64_t loop_ns = round_trip_ns + REACTION_NS;
  if (now_ns < window->measured_ns + loop_ns) return NULL;
  uint64_t read = released - window->measured_released;
  uint64_t needed = ROUND_TRIPS * read * loop_ns / (now_ns - window->measured_ns);
  window->measured_ns = now_ns;
  window->measured_released = released;
  window->idle_ns = now_ns + IDLE_NS + 4 * round_trip_ns;

  /* The window shrinks slowly, so that it outlasts the pauses between calls. */
  uint64_t wanted = max_u64(min_u64(needed, PACKET_MAX_MESSAGES), window->messages * 7 / 8);
  uint64_t wanted_extra = saturating_sub(wanted, window->capacity.messages);
  if (!wanted_extra && !window->extra) return NULL;
  uint64_t extra = min_u64(wanted_extra, affordable_extra(window));
  window->messages = window->capacity.messages + extra;
  update_charge(window, released);
  if (window->extra) move_to_back(window);

  struct window *oldest = TAILQ_FIRST(&window->pool->holders);
  if (extra == wanted_extra || !oldest || now_ns < oldest->idle_ns) return NULL;
  move_to_back(oldest);
  return oldest;
}

void window_on_released(struct window *window, uint64_t released) {
  if (window->extra) update_charge(window, released);
}

uint64_t window_advertise(struct window *window, uint64_t released) {
  window->advertised = max_u64(window->advertised, released + window->messages);
  window->promised = max_u64(window->promised, window->advertised);
  return window->advertised;
}

bool window_update_is_urgent(const struct window *window, uint64_t released, uint64_t seen) {
  uint64_t gain = saturating_sub(released + window->messages, window->advertised);
  return gain > 0 && (seen >= window->advertised || 2 * gain >= window->messages);
}

void window_reclaim(struct window *window, uint64_t released) {
  window->messages = window->capacity.messages;
  window->advertised = released + window->messages;
  update_charge(window, released);
}

void window_on_confirmed(struct window *window, uint64_t released, uint64_t limit) {
  window->promised = min_u64(window->promised, max_u64(limit, window->advertised));
  update_charge(window, released);
}
