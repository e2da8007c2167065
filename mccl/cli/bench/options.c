#include "mccl/cli/bench/options.h"

#include <ctype.h>
#include <string.h>
#include <sys/param.h>

#include "mccl/cli/command.h"

enum { DEFAULT_MIN_BYTES = 8, DEFAULT_MAX_BYTES = 32 << 20, DEFAULT_ITERATIONS = 20 };
enum { DEFAULT_WARMUPS = 10, MAX_CALLS_PER_GROUP = MCCL_MAX_GROUP_CALLS / 2 };
#define NOT_GIVEN SIZE_MAX

const char options_usage[] =
    "usage: mccl bench OPERATION [OPTION...]\n\n"
    "Times an operation and checks its results. Under a launcher it is one rank of that job.\n\n"
    "Operations: all_reduce, reduce, broadcast, all_gather, gather, scatter, reduce_scatter,\n"
    "all_to_all, barrier, sendrecv, send, recv, and the uneven all_gatherv, gatherv, scatterv,\n"
    "reduce_scatterv and all_to_allv.\n\n"
    "      --ranks N             ranks to start on this host (2)\n"
    "  -b, --minbytes SIZE       the first size, such as 8, 64K or 1G (8)\n"
    "  -e, --maxbytes SIZE       the last size (32M)\n"
    "  -f, --stepfactor N        multiply the size by N (2)\n"
    "  -i, --stepbytes SIZE      or add SIZE\n"
    "  -d, --datatype TYPE       int8, uint8, int16, int32, uint32, int64, uint64, half, float,\n"
    "                            double, bfloat16, f8e4m3, f8e5m2 or all (float)\n"
    "  -o, --op OPERATOR         sum, prod, max, min, avg, mulsum, and, or, xor or all (sum)\n"
    "  -r, --root RANK           a rank, or all (0)\n"
    "      --wire FORMAT         send in an MX format, such as mx9, and check its error bound\n"
    "  -R, --local_register 0|1  take the buffers from the heap, or from mcclMemAlloc (0)\n"
    "  -n, --iters N             timed iterations (20)\n"
    "  -w, --warmup_iters N      warm-up iterations (10)\n"
    "  -m, --agg_iters N         calls in each iteration, as one group (1)\n"
    "  -a, --average 0|1|2|3     report rank 0's time, the mean, the minimum or the maximum (1)\n"
    "  -c, --check N             checked calls at each size (1)\n"
    "  -J, --output_file FILE    also write JSON; with -, print only the JSON\n";

/* ---- Names ---- */

/* Case, dashes and underscores are ignored, so that AllToAll names all_to_all. */
static bool matches_name(const char *text, const char *name) {
  for (; name; text++, name++) {
    text += strspn(text, "-_");
    name += strspn(name, "-_");
    if (tolower((unsigned char)*text) != *name) return false;
    if (!*name) return true;
  }
  return false;
}

static bool report_unknown_name(const char *kind, const char *text) {
  return command_error("unknown %s \"%s\"; mccl bench --help lists them", kind, text);
}

static const struct bench_operation *find_operation(const struct bench_operation *list,
                                                    const char *text) {
  for (; list->name; list++)
    if (matches_name(text, list->name) || matches_name(text, list->alias)) return list;
  return NULL;
}

static bool read_operation(const char *text, struct options *options) {
  if (!find_operation(plain_operations, text)) return report_unknown_name("operation", text);
  options->operation = find_operation(options->wire ? wire_operations : plain_operations, text);
  return options->operation ||
         command_error("--wire is for all_reduce, all_gather, reduce_scatter and all_to_all");
}

static bool read_wire(const char *text, struct options *options) {
  options->wire_info = (mcclMxInfo_t)MCCL_MX_INFO_INITIALIZER;
  if (mcclMxFormatFromName(text, &options->wire) == mcclSuccess &&
      mcclMxGetInfo(options->wire, &options->wire_info) == mcclSuccess)
    return true;
  return command_error("--wire: %s", mcclGetLastError(NULL));
}

static bool read_type(const char *text, const struct element_type **found) {
  for (*found = element_types; (*found)->name; ++*found)
    if (matches_name(text, (*found)->name) || matches_name(text, (*found)->alias)) return true;
  *found = NULL;
  return matches_name(text, "all") || report_unknown_name("data type", text);
}

static bool read_reduction(const char *text, const struct reduction **found) {
  for (*found = reductions; (*found)->name; ++*found)
    if (matches_name(text, (*found)->name)) return true;
  *found = NULL;
  return matches_name(text, "all") || report_unknown_name("operator", text);
}

/* ---- Numbers ---- */

static bool read_root(const char *text, int *root) {
  *root = EVERY_ROOT;
  return matches_name(text, "all") ||
         command_read_number("-r", text, EVERY_ROOT, MCCL_MAX_RANKS - 1, root);
}

/* ---- The command line ---- */

enum { RANKS = CHAR_MAX + 1, WIRE };

static const struct option flags[] = {
    {"ranks", required_argument, NULL, RANKS},
    {"minbytes", required_argument, NULL, 'b'},
    {"maxbytes", required_argument, NULL, 'e'},
    {"stepfactor", required_argument, NULL, 'f'},
    {"stepbytes", required_argument, NULL, 'i'},
    {"datatype", required_argument, NULL, 'd'},
    {"op", required_argument, NULL, 'o'},
    {"root", required_argument, NULL, 'r'},
    {"wire", required_argument, NULL, WIRE},
    {"local_register", required_argument, NULL, 'R'},
    {"iters", required_argument, NULL, 'n'},
    {"warmup_iters", required_argument, NULL, 'w'},
    {"agg_iters", required_argument, NULL, 'm'},
    {"average", required_argument, NULL, 'a'},
    {"check", required_argument, NULL, 'c'},
    {"output_file", required_argument, NULL, 'J'},
    {"ngpus", required_argument, NULL, 'g'},
    {"nthreads", required_argument, NULL, 't'},
    {"help", no_argument, NULL, 'h'},
    {0},
};

static bool read_flag(struct options *options, int flag, const char *text) {
  switch (flag) {
  case RANKS: return command_read_number("--ranks", text, 1, MCCL_MAX_RANKS, &options->ranks);
  case 'b': return command_read_size("-b", text, &options->min_bytes);
  case 'e': return command_read_size("-e", text, &options->max_bytes);
  case 'f': return command_read_number("-f", text, 2, 1 << 10, &options->step_factor);
  case 'i':
    return command_read_size("-i", text, &options->step_bytes) &&
           (options->step_bytes > 0 || command_error("-i takes a size of at least 1"));
  case 'd': return read_type(text, &options->type);
  case 'o': return read_reduction(text, &options->reduction);
  case 'r': return read_root(text, &options->root);
  case WIRE: return read_wire(text, options);
  case 'R': return command_read_number("-R", text, 0, 1, &options->library_memory);
  case 'n': return command_read_number("-n", text, 1, INT_MAX, &options->iterations);
  case 'w': return command_read_number("-w", text, 0, INT_MAX, &options->warmups);
  case 'm':
    return command_read_number("-m", text, 1, MAX_CALLS_PER_GROUP, &options->calls_per_group);
  case 'a': return command_read_number("-a", text, AVERAGE_RANK_0, AVERAGE_MAX, &options->average);
  case 'c': return command_read_number("-c", text, 0, INT_MAX, &options->checks);
  case 'J': options->json_path = text; return true;
  case 'g':
  case 't':
    return strcmp(text, "1") == 0 ||
           command_error("-%c can only be 1, as each rank is a process: use --ranks", flag);
  case 'h': options->help = true; return true;
  default: return false;
  }
}

bool options_want_type(const struct options *options, const struct element_type *type) {
  if (options->wire && type->id != mcclFloat32 && type->id != mcclBfloat16) return false;
  return !options->type || options->type == type;
}

bool options_want_reduction(const struct options *options, const struct element_type *type,
                            const struct reduction *reduction) {
  if (reduction->integers_only && type->fraction_bits) return false;
  if (options->wire &&
      (reduction->scaled || (reduction->id != mcclSum && reduction->id != mcclAvg)))
    return false;
  return !options->reduction || options->reduction == reduction;
}

static bool selects_a_case(const struct options *options) {
  for (const struct element_type *type = element_types; type->name; type++) {
    if (!options_want_type(options, type)) continue;
    if (!(options->operation->traits & REDUCES) || !options->reduction ||
        options_want_reduction(options, type, options->reduction))
      return true;
  }
  if (options->wire) return command_error("--wire takes -d float or bfloat16, and -o sum or avg");
  return command_error("the bitwise operators need an integer type, such as -d int32");
}

static bool resolve_sizes(struct options *options) {
  if (options->min_bytes == NOT_GIVEN)
    options->min_bytes = MIN(options->max_bytes, DEFAULT_MIN_BYTES);
  if (options->max_bytes == NOT_GIVEN)
    options->max_bytes = MAX(options->min_bytes, DEFAULT_MAX_BYTES);
  if (options->min_bytes > options->max_bytes)
    return command_error("-b (%zu bytes) is above -e (%zu bytes)", options->min_bytes,
                         options->max_bytes);
  if (options->step_bytes && options->step_factor)
    return command_error("give either -f or -i, not both");
  if (!options->step_bytes && !options->step_factor) options->step_factor = 2;
  if (options->operation->traits & EMPTY) options->min_bytes = options->max_bytes = 0;
  return true;
}

const struct options options_defaults = {.min_bytes = NOT_GIVEN,
                                         .max_bytes = NOT_GIVEN,
                                         .iterations = DEFAULT_ITERATIONS,
                                         .warmups = DEFAULT_WARMUPS,
                                         .calls_per_group = 1,
                                         .checks = 1,
                                         .average = AVERAGE_MEAN};

bool options_parse(struct options *options, const struct extra_flags *extra, int argc,
                   char **argv) {
  enum { OWN_FLAGS = sizeof flags / sizeof *flags - 1 };
  struct option all[OWN_FLAGS + MOST_EXTRA_FLAGS + 1] = {0};
  memcpy(all, flags, sizeof flags);
  for (int i = 0; extra && i < MOST_EXTRA_FLAGS && extra->flags[i].name; i++)
    all[OWN_FLAGS + i] = extra->flags[i];
  read_type("float", &options->type);
  read_reduction("sum", &options->reduction);
  for (int flag; (flag = command_next_option(argc, argv, all, true)) != -1;) {
    bool is_extra = extra && flag >= FIRST_EXTRA_FLAG;
    if (!(is_extra ? extra->read(extra->subject, flag, optarg) : read_flag(options, flag, optarg)))
      return false;
  }
  if (options->help) return true;

  if (optind != argc - 1)
    return command_error("name one operation, as in: mccl %s all_reduce --ranks 4", command_name());
  return read_operation(argv[optind], options) && selects_a_case(options) && resolve_sizes(options);
}

bool options_fit_ranks(const struct options *options, int ranks) {
  if (options->root >= ranks)
    return command_error("-r is %d, but the ranks are 0 to %d", options->root, ranks - 1);
  if ((options->operation->traits & IN_PAIRS) && ranks % 2)
    return command_error("send and recv run in pairs: use an even number of ranks, or sendrecv");
  return true;
}

size_t options_next_size(const struct options *options, size_t bytes) {
  if (options->step_bytes) return bytes + options->step_bytes;
  return MAX(bytes * (size_t)options->step_factor, 1);
}
