/* Measures the rate at which a path delivers data. The path's congestion control owns this state.
 *
 * A sample covers batches that were sent one after another, and never a time in which the sender
 * had nothing to send. So the estimate outlasts the pauses between calls. Rates are in bytes a
 * second. */
#ifndef TRANSPORT_RELIABLE_DELIVERY_RATE_H
#define TRANSPORT_RELIABLE_DELIVERY_RATE_H

#include <stdbool.h>
#include <stdint.h>

enum { DELIVERY_RATE_PERIODS = 10 };

/* Some packets of one batch have been acknowledged. */
struct delivery {
  uint64_t bytes, sent_ns;
  uint64_t queue_ns; /* how long they waited on their way */
  bool after_pause;  /* the batch was the first after the sender had run out of data */
};

struct rate_sample {
  uint64_t bytes, lost_bytes;
  uint64_t sending_ns, arriving_ns; /* how long it took to send them, and for them to arrive */
  unsigned batches;
};

struct delivery_rate {
  uint64_t bandwidth; /* the highest rate of the recent periods; 0 until measured */
  uint64_t latest;    /* the rate of the last sample */
  uint64_t peaks[DELIVERY_RATE_PERIODS];
  unsigned period;
  /* The open sample began after the batch with these times. */
  uint64_t first_sent_ns, first_arrived_ns;
  struct rate_sample sample;
};

/* Returns whether the delivery cannot join the open sample, which should be closed first. */
bool delivery_rate_is_interrupted(const struct delivery_rate *rate, struct delivery delivery);
void delivery_rate_on_delivery(struct delivery_rate *rate, struct delivery delivery);
/* Adds the open sample, which must hold a batch, to the estimate, and opens the next. Its rate
 * counts as at most `highest`. */
void delivery_rate_close_sample(struct delivery_rate *rate, uint64_t highest);
/* Forgets the oldest period. */
void delivery_rate_next_period(struct delivery_rate *rate);
/* Forgets all samples but the last, because the path has turned out to be slower than they say. */
void delivery_rate_keep_latest(struct delivery_rate *rate);

#endif
