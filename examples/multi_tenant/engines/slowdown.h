/* How many times longer a tenant's recent requests took than they would with the host to itself.
 * It reads no clock. */
#ifndef ENGINES_SLOWDOWN_H
#define ENGINES_SLOWDOWN_H

#include <stdint.h>

/* Starts as all zeros. In the sums, older requests count for less. */
struct slowdown {
  double latency_ns;  /* of the finished requests */
  double work;        /* of those, and of the present request's finished layers */
  int64_t arrival_ns; /* of the present request */
};

static inline void slowdown_end_request(struct slowdown *slowdown, int64_t now_ns) {
  const double kept = 0.99; /* so about the last hundred requests count */
  slowdown->latency_ns = kept * (slowdown->latency_ns + (double)(now_ns - slowdown->arrival_ns));
  slowdown->work *= kept;
  slowdown->arrival_ns = 0;
}

/* The slowdown if the present request ran at its best speed from now on. */
static inline double slowdown_expected(const struct slowdown *slowdown, int64_t now_ns,
                                       double remaining_work, double best_ns_per_work) {
  double latency_ns = slowdown->latency_ns + (double)(now_ns - slowdown->arrival_ns) +
                      remaining_work * best_ns_per_work;
  double alone_ns = (slowdown->work + remaining_work) * best_ns_per_work;
  return alone_ns > 0 ? latency_ns / alone_ns : 1;
}

#endif
