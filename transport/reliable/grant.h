/* Sharing out a port's receive buffer, so that all senders together cannot overrun it.
 *
 * A sender may always have its baseline in flight. The rest of the buffer is lent in equal parts to
 * those that are sending, and taken back from those that pause. Amounts are in port_credit_cost's
 * units.
 */
#ifndef TRANSPORT_RELIABLE_GRANT_H
#define TRANSPORT_RELIABLE_GRANT_H

#include <stdbool.h>
#include <stdint.h>

struct grant_pool {
  uint32_t spare, reserved;
  uint32_t active_senders;
};

/* One sender's loan, as the receiver sees it. */
struct credit_grant {
  bool open;
  uint32_t offered;  /* what the sender was last told */
  uint32_t reserved; /* what it may still have in flight: more, just after the offer has shrunk */
  uint64_t used_ns;
};

/* The same, as the sender sees it. */
struct send_credit {
  uint32_t baseline, granted;
  uint64_t heard_ns;
  uint32_t in_flight;
  uint32_t since_ack_request; /* sent since an acknowledgement was last asked for */
};

uint32_t grant_baseline(uint32_t receive_credits, uint32_t ranks);
void grant_pool_init(struct grant_pool *pool, uint32_t receive_credits, uint32_t ranks);

/* A data packet has been read. A sender that asks for acknowledgements wants a loan. */
void credit_grant_on_data(struct credit_grant *grant, struct grant_pool *pool, uint32_t charge,
                          bool wanted, uint64_t now_ns);
/* What to tell the sender now. */
uint16_t credit_grant_offer(struct credit_grant *grant, struct grant_pool *pool, uint64_t now_ns);
uint64_t credit_grant_deadline(const struct credit_grant *grant);
void credit_grant_on_deadline(struct credit_grant *grant, struct grant_pool *pool, uint64_t now_ns);

/* How much may be in flight. */
uint32_t send_credit_limit(const struct send_credit *credit, uint64_t now_ns);

#endif
