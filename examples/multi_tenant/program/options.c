#include "program/options.h"

#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { USAGE_STATUS = 2, MAX_TENANT_RANKS = 16 };

static const char USAGE[] =
    "usage: multi_tenant [options]\n"
    "Tenants serve requests through layers of GEMMs, under light, medium and heavy load. Compares\n"
    "a static split of the cores, the kernel's scheduler, and the runtime of virtual engines.\n"
    "  --model NAME    chain, of equal GEMMs, or minilm, a transformer encoder (chain)\n"
    "  --tenants N     how many (one for two engines, and at least 4)\n"
    "  --engines N     use only so many cores (all that are usable; 16 when simulating)\n"
    "  --ranks N       make the last tenant a job of N ranks that all-reduce between layers (1)\n"
    "  --target X      latency targets, in units of a request's time on its static share\n"
    "                  (1.25, or 2 if tenants outnumber the engines)\n"
    "  --seconds S     how long requests arrive in each of the runs (2.5)\n"
    "  --seed N        of the arrivals (1)\n"
    "  --shared        use this user's table for the host, not a private one\n"
    "  --table PATH    use the table in this file\n"
    "  --simulate      run the static split and the runtime in virtual time\n"
    "  --bench         time an acquire and release, and the recovery from a kill\n"
    "  --json          print one JSON object\n";

void options_refuse(const char *flag, const char *hint) {
  fprintf(stderr, "multi_tenant: %s: %s\n", flag, hint);
  exit(USAGE_STATUS);
}

static double parse_number(const char *flag, double least, double most, bool whole) {
  char *end;
  double value = strtod(optarg, &end);
  if (end != optarg && !*end && value >= least && value <= most &&
      (!whole || value == floor(value)))
    return value;
  char hint[80];
  snprintf(hint, sizeof hint, "give a %snumber from %.10g to %.10g", whole ? "whole " : "", least,
           most);
  options_refuse(flag, hint);
}

static int parse_count(const char *flag, int most) {
  return (int)parse_number(flag, 1, most, true);
}

static enum model_kind parse_model(void) {
  for (enum model_kind kind = 0; kind < MODEL_KINDS; kind++)
    if (strcmp(optarg, model_names[kind]) == 0) return kind;
  options_refuse("--model", "give chain or minilm");
}

struct options options_parse(int argc, char **argv) {
  static const struct option flags[] = {
      {"model", required_argument, NULL, 'm'},   {"tenants", required_argument, NULL, 't'},
      {"engines", required_argument, NULL, 'e'}, {"ranks", required_argument, NULL, 'r'},
      {"target", required_argument, NULL, 'x'},  {"seconds", required_argument, NULL, 's'},
      {"seed", required_argument, NULL, 'd'},    {"table", required_argument, NULL, 'p'},
      {"shared", no_argument, NULL, 'a'},        {"simulate", no_argument, NULL, 'v'},
      {"bench", no_argument, NULL, 'b'},         {"json", no_argument, NULL, 'j'},
      {"help", no_argument, NULL, 'h'},          {0}};
  struct options options = {.workload = {.seconds = 2.5, .seed = 1}, .ranks = 1};
  struct workload *workload = &options.workload;
  for (int flag; (flag = getopt_long(argc, argv, "h", flags, NULL)) != -1;) {
    switch (flag) {
    case 'm': workload->model = parse_model(); break;
    case 't': workload->tenants = parse_count("--tenants", MAX_WORKLOAD_TENANTS); break;
    case 'e': workload->engines = parse_count("--engines", MAX_ENGINES); break;
    case 'r': options.ranks = parse_count("--ranks", MAX_TENANT_RANKS); break;
    case 'x': workload->target = parse_number("--target", 0.1, 1000, false); break;
    case 's': workload->seconds = parse_number("--seconds", 0.01, 3600, false); break;
    case 'd': workload->seed = (uint64_t)parse_number("--seed", 0, UINT32_MAX, true); break;
    case 'p': options.table = optarg; break;
    case 'a': options.shared = true; break;
    case 'v': options.simulate = true; break;
    case 'b': options.bench = true; break;
    case 'j': options.json = true; break;
    case 'h': fputs(USAGE, stdout); exit(EXIT_SUCCESS);
    default: fputs(USAGE, stderr); exit(USAGE_STATUS);
    }
  }
  if (optind < argc) options_refuse("stray argument", "give only options; --help lists them");
  options.shared |= options.table != NULL;
  if (options.simulate && (options.bench || options.shared || options.ranks > 1))
    options_refuse("--simulate", "it does not go with --bench, --ranks, --shared or --table");
  if (workload->model != CHAIN && (options.simulate || options.ranks > 1))
    options_refuse("--model", "only chain goes with --simulate or --ranks");
  return options;
}
