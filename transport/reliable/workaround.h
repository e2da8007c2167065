/* Some paths silently drop packets that are marked as ECN-capable (RFC 9000, 13.4.2), or batches
 * that the kernel or the device is asked to segment. A path has a workaround for each, which turns
 * the feature off when nothing that uses it arrives, and tries it again at growing intervals. */
#ifndef TRANSPORT_RELIABLE_WORKAROUND_H
#define TRANSPORT_RELIABLE_WORKAROUND_H

#include <stdbool.h>
#include <stdint.h>

/* A zeroed workaround is off, so the feature is used. */
struct workaround {
  uint64_t until_ns;   /* the feature is not used before this time */
  uint64_t judged_ns;  /* the loss of a batch that was sent by this time shows nothing new */
  uint8_t failures;    /* round trips in a row in which all that used the feature was lost */
  uint8_t activations; /* since the feature last worked, up to a limit */
};

static inline bool workaround_is_on(const struct workaround *workaround, uint64_t now_ns) {
  return now_ns < workaround->until_ns;
}

/* These record the fate of packets that used the feature, and were sent at `sent_ns`. The second
 * returns whether it has turned the workaround on, which takes `most_failures` the first time. */
void workaround_on_arrived(struct workaround *workaround, uint64_t sent_ns);
bool workaround_on_lost(struct workaround *workaround, unsigned most_failures, uint64_t sent_ns,
                        uint64_t now_ns);

#endif
