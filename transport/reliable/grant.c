#include "transport/reliable/grant.h"

#include "transport/os/clock.h"
#include "transport/reliable/bytes.h"

/* A sender trusts an offer for this long. The receiver stops offering after twice as long without
 * data, and grants the space to others after four times as long. */
#define LEASE_NS (2 * NS_PER_MS)
/* Acknowledgements come in bursts, so a shorter measurement would overstate the rate. */
#define SHORTEST_MEASUREMENT_NS NS_PER_MS

/* An eighth is kept for acknowledgements and probes, which need no credit. */
static uint32_t usable(uint32_t receive_credits) { return receive_credits - receive_credits / 8; }

uint32_t grant_baseline(uint32_t receive_credits, uint32_t ranks) {
  return ranks <= 2 ? usable(receive_credits) : usable(receive_credits) / (2 * (ranks - 1));
}

void grant_pool_init(struct grant_pool *pool, uint32_t receive_credits, uint32_t ranks) {
  uint32_t baselines = (ranks - 1) * grant_baseline(receive_credits, ranks);
  *pool = (struct grant_pool){.spare = usable(receive_credits) - baselines};
}

static void set_reserved(struct credit_grant *grant, struct grant_pool *pool, uint32_t reserved) {
  pool->reserved = pool->reserved - grant->reserved + reserved;
  grant->reserved = reserved;
}

void credit_grant_on_data(struct credit_grant *grant, struct grant_pool *pool, uint32_t charge,
                          bool wanted, uint64_t now_ns) {
  if (!grant->open && !(wanted && pool->spare)) return;
  pool->active_senders += !grant->open;
  grant->open = true;
  grant->used_ns = now_ns;
  set_reserved(grant, pool, max_u64(grant->offered, saturating_sub(grant->reserved, charge)));
}

uint16_t credit_grant_offer(struct credit_grant *grant, struct grant_pool *pool, uint64_t now_ns) {
  if (!grant->open || now_ns > grant->used_ns + 2 * LEASE_NS) return 0;
  uint32_t available = grant->reserved + pool->spare - pool->reserved;
  grant->offered = min_u64(min_u64(pool->spare / pool->active_senders, available), UINT16_MAX);
  set_reserved(grant, pool, max_u64(grant->reserved, grant->offered));
  return grant->offered;
}

uint64_t credit_grant_deadline(const struct credit_grant *grant) {
  return grant->open ? grant->used_ns + 4 * LEASE_NS : NEVER_NS;
}

void credit_grant_on_deadline(struct credit_grant *grant, struct grant_pool *pool,
                              uint64_t now_ns) {
  if (now_ns < credit_grant_deadline(grant)) return;
  set_reserved(grant, pool, 0);
  pool->active_senders--;
  *grant = (struct credit_grant){0};
}

void send_credit_on_acknowledged(struct send_credit *credit, uint32_t credits,
                                 uint64_t min_round_trip_ns, uint64_t now_ns) {
  credit->acknowledged += credits;
  if (now_ns < credit->measured_ns + max_u64(min_round_trip_ns, SHORTEST_MEASUREMENT_NS)) return;
  uint64_t sample = credit->acknowledged * min_round_trip_ns / (now_ns - credit->measured_ns);
  /* The estimate falls slowly, so that it outlasts the pauses between calls. */
  credit->per_round_trip = max_u64(sample, (uint64_t)credit->per_round_trip * 7 / 8);
  credit->measured_ns = now_ns;
  credit->acknowledged = 0;
}

uint32_t send_credit_buffer(const struct send_credit *credit, uint64_t now_ns) {
  bool expired = now_ns > credit->heard_ns + LEASE_NS;
  return credit->baseline + (expired ? 0 : credit->granted);
}

uint32_t send_credit_limit(const struct send_credit *credit, bool probing, uint64_t now_ns) {
  return send_credit_buffer(credit, now_ns) + (probing ? 2 : 1) * credit->per_round_trip;
}
