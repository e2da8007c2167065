#include "mccl/cli/sim/units.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "mccl/cli/command.h"

enum {
  /* Virtual time counts nanoseconds, which are too coarse for a datagram on a faster link. */
  MOST_MBIT = 1600000,
  MOST_RATIO = 1000,
};

/* Returns the number, or NaN if there is none, and sets `unit` to what follows it. */
static double split(const char *text, const char **unit) {
  char *end;
  double number = strtod(text, &end);
  *unit = end + strspn(end, " ");
  return end == text ? NAN : number;
}

static bool is_one_of(const char *text, const char *const *words) {
  for (; *words; words++)
    if (strcasecmp(text, *words) == 0) return true;
  return false;
}

static double mbit_of_unit(const char *unit) {
  static const char prefixes[] = "kmgt";
  static const char *const bits[] = {"", "b", "b/s", "bps", "bit", "bit/s", "bits/s", "be", NULL};
  static const char *const bytes[] = {"b", "b/s", "bps", "byte/s", "bytes/s", NULL};
  const char *prefix = *unit ? strchr(prefixes, tolower((unsigned char)*unit++)) : NULL;
  if (!prefix) return NAN;
  double mbit = pow(1000, (double)(prefix - prefixes - 1));
  if (*unit == 'B' && is_one_of(unit, bytes)) return 8 * mbit;
  return is_one_of(unit, bits) ? mbit : NAN;
}

bool units_read_rate(const char *flag, const char *text, uint64_t *mbit) {
  const char *unit;
  double value = split(text, &unit);
  value *= mbit_of_unit(unit);
  if (!(value >= 1 && value <= MOST_MBIT))
    return command_error("%s takes a rate from 1Mb/s to %s, such as 100Gb/s, not \"%s\"", flag,
                         units_format_rate(MOST_MBIT).text, text);
  *mbit = (uint64_t)llround(value);
  return true;
}

static double ns_of_unit(const char *unit) {
  if (is_one_of(unit, (const char *const[]){"ns", "nsec", NULL})) return 1;
  if (is_one_of(unit, (const char *const[]){"us", "usec", "\u00b5s", "\u03bcs", NULL})) return 1e3;
  if (is_one_of(unit, (const char *const[]){"ms", "msec", NULL})) return 1e6;
  return is_one_of(unit, (const char *const[]){"s", "sec", NULL}) ? 1e9 : NAN;
}

bool units_read_time(const char *flag, const char *text, uint64_t most_ns, uint64_t *ns) {
  const char *unit;
  double value = split(text, &unit);
  if (value != 0 || *unit) value *= ns_of_unit(unit);
  if (!(value >= 0 && value <= (double)most_ns))
    return command_error("%s takes a time of up to %s with its unit, such as 10us, not \"%s\"",
                         flag, units_format_time(most_ns).text, text);
  *ns = (uint64_t)llround(value);
  return true;
}

bool units_read_share(const char *flag, const char *text, double most, double *share) {
  const char *unit;
  *share = split(text, &unit);
  if (*unit) *share = strcmp(unit, "%") == 0 ? *share / 100 : NAN;
  return (*share >= 0 && *share <= most) ||
         command_error("%s takes a share of up to %g%%, such as 0.1%%, not \"%s\"", flag,
                       100 * most, text);
}

bool units_read_ratio(const char *flag, const char *text, double *ratio) {
  const char *unit;
  *ratio = split(text, &unit);
  if (*unit == ':') *ratio /= split(unit + 1, &unit);
  return (!*unit && *ratio >= 1 && *ratio <= MOST_RATIO) ||
         command_error("%s takes a ratio from 1:1 to %d:1, not \"%s\"", flag, MOST_RATIO, text);
}

/* Uses the largest of `names` in which the value is at least 1, and has at most three decimals. The
 * list ends with NULL. */
static struct units_text format(double value, double step, const char *const *names) {
  for (; names[1] && value >= step && fmod(1000 * value, step) == 0; names++) value /= step;
  struct units_text out;
  snprintf(out.text, sizeof out.text, "%.15g%s", value, *names);
  return out;
}

struct units_text units_format_rate(uint64_t mbit) {
  return format((double)mbit, 1000, (const char *const[]){"Mb/s", "Gb/s", NULL});
}

struct units_text units_format_time(uint64_t ns) {
  return format((double)ns, 1000, (const char *const[]){"ns", "us", "ms", "s", NULL});
}

struct units_text units_format_size(uint64_t bytes) {
  return format((double)bytes, 1024, (const char *const[]){"", "K", "M", "G", "T", NULL});
}
