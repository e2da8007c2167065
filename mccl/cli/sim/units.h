/* Rates, times and shares as people type them. Each reader prints an error that names `flag`, and
 * returns false, if the text is malformed or out of range. */
#ifndef MCCL_CLI_SIM_UNITS_H
#define MCCL_CLI_SIM_UNITS_H

#include <stdbool.h>
#include <stdint.h>

/* Such as 100Gb/s, 100G, 400 Mbps, 10gbit or 12.5GB/s. */
bool units_read_rate(const char *flag, const char *text, uint64_t *mbit);
/* Such as 10us or 1.5ms. */
bool units_read_time(const char *flag, const char *text, uint64_t most_ns, uint64_t *ns);
/* Such as 0.1% or 0.001. */
bool units_read_share(const char *flag, const char *text, double most, double *share);
/* Such as 4 or 4:1. */
bool units_read_ratio(const char *flag, const char *text, double *ratio);

struct units_text {
  char text[32];
};

/* The text is exact, so that it can be given as a flag again. */
struct units_text units_format_rate(uint64_t mbit);
struct units_text units_format_time(uint64_t ns);
struct units_text units_format_size(uint64_t bytes);

#endif
