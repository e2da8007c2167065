#include "transport/reliable/delivery_rate.h"

#include "transport/os/clock.h"
#include "transport/reliable/bytes.h"

bool delivery_rate_is_interrupted(const struct delivery_rate *rate, struct delivery delivery) {
  return !rate->first_sent_ns ||
         (delivery.after_pause && delivery.sent_ns > rate->first_sent_ns + rate->sample.sending_ns);
}

void delivery_rate_on_delivery(struct delivery_rate *rate, struct delivery delivery) {
  struct rate_sample *sample = &rate->sample;
  if (delivery_rate_is_interrupted(rate, delivery)) {
    rate->first_sent_ns = delivery.sent_ns;
    *sample = (struct rate_sample){0};
  }
  /* The batch before a sample only marks its start. */
  if (!sample->bytes && delivery.sent_ns <= rate->first_sent_ns) {
    rate->first_arrived_ns = delivery.sent_ns + delivery.queue_ns;
    return;
  }
  uint64_t sending_ns = saturating_sub(delivery.sent_ns, rate->first_sent_ns);
  sample->bytes += delivery.bytes;
  sample->batches += sending_ns > sample->sending_ns;
  sample->sending_ns = max_u64(sample->sending_ns, sending_ns);
  if (sending_ns == sample->sending_ns)
    sample->arriving_ns =
        saturating_sub(delivery.sent_ns + delivery.queue_ns, rate->first_arrived_ns);
}

/* Batches can bunch up on their way, so a rate above the one that they were sent at is not
 * trusted. */
void delivery_rate_close_sample(struct delivery_rate *rate, uint64_t highest) {
  struct rate_sample *sample = &rate->sample;
  rate->latest = (uint64_t)((double)sample->bytes * NS_PER_S /
                            (double)max_u64(sample->sending_ns, sample->arriving_ns));
  rate->latest = min_u64(rate->latest, highest);
  rate->peaks[rate->period] = max_u64(rate->peaks[rate->period], rate->latest);
  rate->bandwidth = max_u64(rate->bandwidth, rate->latest);
  rate->first_sent_ns += sample->sending_ns;
  rate->first_arrived_ns += sample->arriving_ns;
  *sample = (struct rate_sample){0};
}

void delivery_rate_next_period(struct delivery_rate *rate) {
  rate->period = (rate->period + 1) % DELIVERY_RATE_PERIODS;
  rate->peaks[rate->period] = 0;
  rate->bandwidth = rate->latest;
  for (unsigned i = 0; i < DELIVERY_RATE_PERIODS; i++)
    rate->bandwidth = max_u64(rate->bandwidth, rate->peaks[i]);
}

void delivery_rate_keep_latest(struct delivery_rate *rate) {
  memset(rate->peaks, 0, sizeof rate->peaks);
  rate->bandwidth = rate->peaks[rate->period] = rate->latest;
}
