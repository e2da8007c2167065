/* Receiver-driven flow control, which keeps all senders together from overrunning a port's receive
 * buffer. The endpoint owns the pool, and each connection owns a grant and a send credit.
 *
 * A sender may always have its baseline in flight. The rest of the buffer is granted in equal parts
 * to the active senders, and taken back from those that pause. Amounts are in the units of
 * port_credit_cost.
 *
 * What is on the wire takes no room in the buffer. So a sender adds to its credit what the receiver
 * has lately read in one round trip, and a small buffer does not limit a long path. */
#ifndef TRANSPORT_RELIABLE_GRANT_H
#define TRANSPORT_RELIABLE_GRANT_H

#include <stdbool.h>
#include <stdint.h>

/* A sender adds at most this many round trips to its credit, and only at start-up. */
enum { GRANT_MOST_ROUND_TRIPS = 4 };

struct grant_pool {
  uint32_t spare, reserved;
  uint32_t active_senders;
};

/* The credit that one sender has been granted beyond its baseline, as the receiver sees it. */
struct credit_grant {
  bool open;
  uint32_t offered; /* what the sender was last told */
  /* The sender may still have this much in flight. It exceeds an offer that has just shrunk. */
  uint32_t reserved;
  uint64_t used; /* since it was opened */
  uint64_t used_ns;
};

/* The sender's view of its credit. */
struct send_credit {
  uint32_t baseline, granted;
  uint64_t heard_ns;
  uint32_t in_flight;
  uint32_t since_ack_request; /* credits used since an acknowledgement was last requested */
  uint32_t per_round_trip;    /* what the receiver reads in a round trip, by recent measurements */
  /* The current measurement began at this time, and this much has been acknowledged since. */
  uint64_t measured_ns, acknowledged;
  bool has_paused; /* for lack of data, during this measurement */
};

uint32_t grant_baseline(uint32_t receive_credits, uint32_t ranks);
void grant_pool_init(struct grant_pool *pool, uint32_t receive_credits, uint32_t ranks);

/* Records a data packet that has been read. `wanted` says that it requested an acknowledgement,
 * which shows that the sender is near a limit and could use a grant. */
void credit_grant_on_data(struct credit_grant *grant, struct grant_pool *pool, uint32_t charge,
                          bool wanted, uint64_t now_ns);
/* Returns the grant to put in the next packet to this sender. */
uint16_t credit_grant_offer(struct credit_grant *grant, struct grant_pool *pool, uint64_t now_ns);
uint64_t credit_grant_deadline(const struct credit_grant *grant);
void credit_grant_on_deadline(struct credit_grant *grant, struct grant_pool *pool, uint64_t now_ns);

void send_credit_on_acknowledged(struct send_credit *credit, uint32_t credits,
                                 uint64_t round_trip_ns, bool after_pause, uint64_t now_ns);

/* Returns how many credits may wait unread in the receiver's buffer now. */
uint32_t send_credit_buffer(const struct send_credit *credit, uint64_t now_ns);
/* Returns how many credits may be in flight now: the buffer, and what the receiver reads in
 * `round_trips`. */
uint32_t send_credit_limit(const struct send_credit *credit, unsigned round_trips, uint64_t now_ns);

#endif
