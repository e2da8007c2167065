#include "transport/reliable/grant.h"

#include "transport/os/clock.h"
#include "transport/reliable/bytes.h"

/* A sender trusts an offer for this long. The receiver stops offering after twice as long without
 * data, and grants the space to others after four times as long. */
#define LEASE_NS (2 * NS_PER_MS)
/* Acknowledgements come in bursts, so a shorter measurement would overstate the rate. */
#define SHORTEST_MEASUREMENT_NS NS_PER_MS

/* An offer starts as this part of the pool, and grows as it is used. Credit comes back only as data
 * arrives, so a first sender of a few packets would otherwise keep the pool from all later ones. */
enum { FIRST_OFFER_PARTS = 32 };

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
  grant->used += charge;
  grant->used_ns = now_ns;
  set_reserved(grant, pool, max_u64(grant->offered, saturating_sub(grant->reserved, charge)));
}

uint16_t credit_grant_offer(struct credit_grant *grant, struct grant_pool *pool, uint64_t now_ns) {
  if (!grant->open || now_ns > grant->used_ns + 2 * LEASE_NS) return 0;
  uint32_t available = grant->reserved + pool->spare - pool->reserved;
  uint64_t share = min_u64(pool->spare / pool->active_senders,
                           pool->spare / FIRST_OFFER_PARTS + 2 * grant->used);
  grant->offered = min_u64(min_u64(share, available), UINT16_MAX);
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
                                 uint64_t round_trip_ns, bool after_pause, uint64_t now_ns) {
  credit->acknowledged += credits;
  credit->has_paused |= after_pause;
  if (now_ns < credit->measured_ns + max_u64(round_trip_ns, SHORTEST_MEASUREMENT_NS)) return;
  uint64_t sample = credit->acknowledged * round_trip_ns / (now_ns - credit->measured_ns);
  /* A sender that had too little data has not measured the receiver. */
  uint64_t kept =
      credit->has_paused ? credit->per_round_trip : (uint64_t)credit->per_round_trip * 7 / 8;
  credit->per_round_trip = max_u64(sample, kept);
  credit->has_paused = false;
  credit->measured_ns = now_ns;
  credit->acknowledged = 0;
}

uint32_t send_credit_buffer(const struct send_credit *credit, uint64_t now_ns) {
  bool expired = now_ns > credit->heard_ns + LEASE_NS;
  return credit->baseline + (expired ? 0 : credit->granted);
}

uint32_t send_credit_limit(const struct send_credit *credit, unsigned round_trips,
                           uint64_t now_ns) {
  return send_credit_buffer(credit, now_ns) + round_trips * credit->per_round_trip;
}
