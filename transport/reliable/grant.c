#include "transport/reliable/grant.h"

#include "transport/os/clock.h"
#include "transport/reliable/bytes.h"

/* A sender trusts an offer for this long. The receiver stops offering after twice as long
 * without data, and lends the room to others after four times as long. */
#define LEASE_NS (2 * NS_PER_MS)

/* An eighth is kept for acknowledgements and probes, which need no credit. */
static uint32_t usable(uint32_t receive_credits) { return receive_credits - receive_credits / 8; }

uint32_t grant_baseline(uint32_t receive_credits, uint32_t ranks) {
  return ranks <= 2 ? usable(receive_credits) : usable(receive_credits) / (2 * (ranks - 1));
}

void grant_pool_init(struct grant_pool *pool, uint32_t receive_credits, uint32_t ranks) {
  uint32_t baselines = (ranks - 1) * grant_baseline(receive_credits, ranks);
  *pool = (struct grant_pool){.spare = usable(receive_credits) - baselines};
}

static void hold(struct loan *loan, struct grant_pool *pool, uint32_t held) {
  pool->lent = pool->lent - loan->held + held;
  loan->held = held;
}

void loan_on_data(struct loan *loan, struct grant_pool *pool, uint32_t charge, bool wanted,
                  uint64_t now_ns) {
  if (!loan->open && !(wanted && pool->spare)) return;
  pool->borrowers += !loan->open;
  loan->open = true;
  loan->used_ns = now_ns;
  hold(loan, pool, most(loan->offered, excess(loan->held, charge)));
}

uint16_t loan_offer(struct loan *loan, struct grant_pool *pool, uint64_t now_ns) {
  if (!loan->open || now_ns > loan->used_ns + 2 * LEASE_NS) return 0;
  uint32_t available = loan->held + pool->spare - pool->lent;
  loan->offered = least(least(pool->spare / pool->borrowers, available), UINT16_MAX);
  hold(loan, pool, most(loan->held, loan->offered));
  return loan->offered;
}

uint64_t loan_deadline(const struct loan *loan) {
  return loan->open ? loan->used_ns + 4 * LEASE_NS : NEVER_NS;
}

void loan_on_deadline(struct loan *loan, struct grant_pool *pool, uint64_t now_ns) {
  if (now_ns < loan_deadline(loan)) return;
  hold(loan, pool, 0);
  pool->borrowers--;
  *loan = (struct loan){0};
}

uint32_t allowance_limit(const struct allowance *allowance, uint64_t now_ns) {
  bool lapsed = now_ns > allowance->heard_ns + LEASE_NS;
  return allowance->baseline + (lapsed ? 0 : allowance->loan);
}
