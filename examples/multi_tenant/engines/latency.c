#include "engines/latency.h"

#include <math.h>

static const double GAIN = 0.125;
/* A sample is capped at this multiple of the estimate, since a longer one means that its thread was
 * interrupted. */
static const double OUTLIER = 1.5;
/* The serial fraction in Amdahl's law, which converts a latency from one width to another. */
static const double SERIAL_PART = 0.05;

static double relative_time(int width) { return SERIAL_PART + (1 - SERIAL_PART) / width; }

void latency_learn(struct latency *latency, int width, double work, double took_ns) {
  double sample = took_ns / work;
  double known = latency_estimate(latency, width, 1);
  /* A small layer says little about the time of a whole request, so it counts for less. */
  if (latency->mean_work == 0) latency->mean_work = work;
  latency->mean_work += GAIN * (work - latency->mean_work);
  double gain = GAIN * work / latency->mean_work;
  /* A sample also bounds the other widths: fewer engines are at most proportionally slower, and
   * more are assumed to be no slower. Without this, a width with a bad estimate would never be
   * tried again. */
  double learnt = known > 0 ? known + gain * (fmin(sample, OUTLIER * known) - known) : sample;
  for (int other = 1; other <= MAX_WIDTH; other++) {
    double *estimate = &latency->ns_per_work[other];
    double bound = other < width ? learnt * width / other : learnt;
    if (*estimate > bound) *estimate += gain * (bound - *estimate);
  }
  latency->ns_per_work[width] = learnt;
}

double latency_estimate(const struct latency *latency, int width, double work) {
  for (int distance = 0; distance < MAX_WIDTH; distance++) {
    int near = width - distance;
    if (near < 1 || latency->ns_per_work[near] == 0) near = width + distance;
    if (near <= MAX_WIDTH && latency->ns_per_work[near] > 0)
      return work * latency->ns_per_work[near] * relative_time(width) / relative_time(near);
  }
  return 0;
}
