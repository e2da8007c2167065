#include "options.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

enum { LARGEST_SIDE = 1 << 24, USAGE_STATUS = 2 };

static const char USAGE[] =
    "usage: mccl run -n RANKS gather_gemm [options]\n"
    "Computes activation(X * W), where the ranks hold column shards of X and of W.\n"
    "  --m ROWS --k INNER --n COLUMNS   X is m by k, and W is k by n (1024, 4096, 4096)\n"
    "  --wire FORMAT       how shards travel: fp32, or an MX format such as mx9 (fp32)\n"
    "  --activation NAME   none, relu, gelu or silu (relu)\n"
    "  --rounds N          how often each of the four variants is timed (5)\n"
    "  --json              print one JSON object\n";

static _Noreturn void refuse(const char *flag, const char *hint) {
  fprintf(stderr, "gather_gemm: %s: %s\n", flag, hint);
  exit(USAGE_STATUS);
}

static int parse_count(const char *flag, const char *text, int most) {
  char *end;
  long count = strtol(text, &end, 10);
  if (!*end && count >= 1 && count <= most) return (int)count;
  char hint[64];
  snprintf(hint, sizeof hint, "give a whole number from 1 to %d", most);
  refuse(flag, hint);
}

static void parse_wire(struct options *options, const char *text) {
  options->wire = 0;
  options->wire_info = (mcclMxInfo_t)MCCL_MX_INFO_INITIALIZER;
  options->wire_info.name = "fp32";
  if (strcasecmp(text, "fp32") == 0) return;
  if (mcclMxFormatFromName(text, &options->wire) != mcclSuccess ||
      mcclMxGetInfo(options->wire, &options->wire_info) != mcclSuccess)
    refuse("--wire takes fp32 or an MX format", mcclGetLastError(NULL));
}

static void parse_activation(struct options *options, const char *text) {
  static const char *const names[] = {"none", "relu", "gelu", "silu"};
  for (enum activation a = ACTIVATION_NONE; a <= ACTIVATION_SILU; a++) {
    if (strcasecmp(text, names[a]) != 0) continue;
    options->activation = a;
    options->activation_name = names[a];
    return;
  }
  refuse("--activation", "give none, relu, gelu or silu");
}

struct options options_parse(int argc, char **argv) {
  static const struct option flags[] = {{"m", required_argument, NULL, 'm'},
                                        {"k", required_argument, NULL, 'k'},
                                        {"n", required_argument, NULL, 'n'},
                                        {"wire", required_argument, NULL, 'w'},
                                        {"activation", required_argument, NULL, 'a'},
                                        {"rounds", required_argument, NULL, 'r'},
                                        {"json", no_argument, NULL, 'j'},
                                        {"help", no_argument, NULL, 'h'},
                                        {0}};
  struct options options = {.m = 1024, .k = 4096, .n = 4096, .rounds = 5};
  parse_wire(&options, "fp32");
  parse_activation(&options, "relu");
  for (int flag; (flag = getopt_long(argc, argv, "h", flags, NULL)) != -1;) {
    switch (flag) {
    case 'm': options.m = parse_count("--m", optarg, LARGEST_SIDE); break;
    case 'k': options.k = parse_count("--k", optarg, LARGEST_SIDE); break;
    case 'n': options.n = parse_count("--n", optarg, LARGEST_SIDE); break;
    case 'w': parse_wire(&options, optarg); break;
    case 'a': parse_activation(&options, optarg); break;
    case 'r': options.rounds = parse_count("--rounds", optarg, MAX_ROUNDS); break;
    case 'j': options.json = true; break;
    case 'h': fputs(USAGE, stdout); exit(EXIT_SUCCESS);
    default: fputs(USAGE, stderr); exit(USAGE_STATUS);
    }
  }
  if (optind < argc) refuse("stray argument", "it takes only the options that --help lists");
  return options;
}
