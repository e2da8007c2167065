/* Learns how long a tenant's work takes on n engines. It reads no clock. */
#ifndef ENGINES_LATENCY_H
#define ENGINES_LATENCY_H

enum { MAX_WIDTH = 32 }; /* the most engines that one layer runs on */

/* Starts as all zeros. Work may be in any unit, as long as the tenant always uses the same. */
struct latency {
  double ns_per_work[MAX_WIDTH + 1]; /* by width; 0 until that width has been measured */
  double mean_work;                  /* of recent layers */
};

void latency_learn(struct latency *latency, int width, double work, double took_ns);

/* A width that was never measured is inferred from its neighbours. Returns 0 if nothing
 * is known. */
double latency_estimate(const struct latency *latency, int width, double work);

#endif
