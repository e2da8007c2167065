#include "mccl/cli/bench/report.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "mccl/cli/command.h"

/* Raised when a field of the JSON changes its meaning or goes away; adding a field does not raise
 * it. */
enum { JSON_FORMAT = 1 };

struct figures {
  double microseconds, algorithm_gbps, bus_gbps;
  uint64_t wrong, messages;
};

/* ---- The table, in the columns of nccl-tests ---- */

static void print_heading(const struct report *report) {
  const struct options *options = report->options;
  printf("# MCCL %d.%d.%d %s ranks: %d minBytes %zu maxBytes %zu step: %zu(%s) warmup iters: %d "
         "iters: %d agg iters: %d validation: %d\n",
         MCCL_MAJOR, MCCL_MINOR, MCCL_PATCH, options->operation->name, report->ranks,
         options->min_bytes, options->max_bytes,
         options->step_bytes ? options->step_bytes : (size_t)options->step_factor,
         options->step_bytes ? "bytes" : "factor", options->warmups, options->iterations,
         options->calls_per_group, options->checks);
  if (report->simulation) printf("# These times are simulated: %s\n", report->simulation);
  if (options->library_memory) puts("# buffers: mcclMemAlloc");
  if (options->wire) printf("# wire: %s\n", options->wire_info.name);
  printf("#\n#%74s%31s\n", "out-of-place", "in-place");
  printf("#%11s %12s %9s %7s %5s", "size", "count", "type", "redop", "root");
  for (int i = 0; i < 2; i++) printf(" %9s %7s %7s %6s", "time", "algbw", "busbw", "#wrong");
  printf("\n#%11s %12s %23s", "(B)", "(elements)", "");
  printf(" %9s %7s %7s %6s", "(us)", "(GB/s)", "(GB/s)", "");
  printf(" %9s %7s %7s\n", "(us)", "(GB/s)", "(GB/s)");
}

static void print_figures(const struct report *report, struct figures figures) {
  printf(" %9.*f %7.2f %7.2f", figures.microseconds < 1e4 ? 2 : 0, figures.microseconds,
         figures.algorithm_gbps, figures.bus_gbps);
  if (report->options->checks)
    printf(" %6" PRIu64, figures.wrong);
  else
    printf(" %6s", "N/A");
}

/* ---- JSON. Every string in it is one of this program's own names. ---- */

static void write_wrong(const struct report *report, uint64_t wrong) {
  if (report->options->checks)
    fprintf(report->json, "\"wrong\": %" PRIu64, wrong);
  else
    fputs("\"wrong\": null", report->json);
}

static void write_heading(const struct report *report) {
  static const char *const averages[] = {"rank0", "mean", "min", "max"};
  const struct options *options = report->options;
  fprintf(report->json,
          "{\"format\": %d, \"mccl\": \"%d.%d.%d\", \"operation\": \"%s\", \"ranks\": %d, "
          "\"iterations\": %d, \"warmups\": %d, \"calls_per_group\": %d, \"checks\": %d, "
          "\"average\": \"%s\", \"wire\": \"%s\", \"buffers\": \"%s\", ",
          JSON_FORMAT, MCCL_MAJOR, MCCL_MINOR, MCCL_PATCH, options->operation->name, report->ranks,
          options->iterations, options->warmups, options->calls_per_group, options->checks,
          averages[options->average], options->wire ? options->wire_info.name : "none",
          options->library_memory ? "mcclMemAlloc" : "heap");
  if (report->simulation)
    fprintf(report->json, "\"simulated\": true, \"simulation\": \"%s\", ", report->simulation);
  fputs("\"results\": [", report->json);
}

static void write_figures(const struct report *report, const char *name, struct figures figures) {
  fprintf(report->json,
          ", \"%s\": {\"time_us\": %.6g, \"algbw_gbps\": %.6g, \"busbw_gbps\": %.6g, ", name,
          figures.microseconds, figures.algorithm_gbps, figures.bus_gbps);
  if (report->simulation) fprintf(report->json, "\"messages\": %" PRIu64 ", ", figures.messages);
  write_wrong(report, figures.wrong);
  fputc('}', report->json);
}

static bool report_file_error(const char *path) {
  return command_error("cannot write %s: %s", path, strerror(errno));
}

/* Finds a bad path before the run, and leaves the file as it is. */
static bool can_write(const char *path) {
  struct stat status;
  if (stat(path, &status) == 0) {
    errno = EISDIR;
    return (!S_ISDIR(status.st_mode) && access(path, W_OK) == 0) || report_file_error(path);
  }
  int file = open(path, O_WRONLY | O_CREAT | O_EXCL, S_IRUSR);
  if (file < 0) return errno == EEXIST /* a link to a new file */ || report_file_error(path);
  close(file);
  unlink(path);
  return true;
}

static bool save_json(const struct report *report) {
  const char *path = report->options->json_path;
  if (fflush(report->json) != 0) return report_file_error(path);
  FILE *file = report->table ? fopen(path, "w") : stdout;
  if (!file) return report_file_error(path);
  bool written = fputs(report->json_text, file) >= 0;
  if (file != stdout && fclose(file) != 0) written = false;
  return written || report_file_error(path);
}

/* ---- Both ---- */

bool report_open(struct report *report, const struct options *options, int ranks,
                 const char *simulation) {
  const char *path = options->json_path;
  *report = (struct report){.options = options, .ranks = ranks, .simulation = simulation};
  report->table = !path || strcmp(path, "-") != 0;
  if (path) {
    if (report->table && !can_write(path)) return false;
    report->json = open_memstream(&report->json_text, &report->json_bytes);
    if (!report->json) return report_file_error(path);
    write_heading(report);
  }
  if (report->table) print_heading(report);
  return true;
}

static void report_measurement(struct report *report, const char *name, size_t bytes,
                               struct measurement measurement) {
  double gbps = measurement.seconds > 0 ? (double)bytes / measurement.seconds * 1e-9 : 0;
  double bus_gbps = gbps * operation_bus_factor(report->options->operation, report->ranks);
  struct figures figures = {measurement.seconds * 1e6, gbps, bus_gbps, measurement.wrong,
                            measurement.messages};
  if (report->table) print_figures(report, figures);
  if (report->json) write_figures(report, name, figures);
  report->bus_bandwidth_sum += bus_gbps;
  report->measurements++;
  if (measurement.messages > report->most_messages) report->most_messages = measurement.messages;
}

void report_row(struct report *report, const struct row *row) {
  if (report->table)
    printf("%12zu %12zu %9s %7s %5d", row->bytes, row->count, row->type, row->reduction, row->root);
  if (report->json)
    fprintf(
        report->json,
        "%s\n  {\"size\": %zu, \"count\": %zu, \"type\": \"%s\", \"redop\": \"%s\", \"root\": %d",
        report->rows ? "," : "", row->bytes, row->count, row->type, row->reduction, row->root);
  report->rows++;

  report_measurement(report, "out_of_place", row->bytes, row->out_of_place);
  if (!(report->options->operation->traits & NO_IN_PLACE))
    report_measurement(report, "in_place", row->bytes, row->in_place);
  else if (report->table)
    printf(" %9s %7s %7s %6s", "N/A", "N/A", "N/A", "N/A");

  if (report->json) fputc('}', report->json);
  if (report->table) putchar('\n');
  fflush(stdout);
}

bool report_finish(struct report *report, uint64_t wrong) {
  double mean = report->bus_bandwidth_sum / (double)report->measurements;
  if (report->table) {
    if (report->options->checks)
      printf("# Out of bounds values : %" PRIu64 " %s\n", wrong, wrong ? "FAILED" : "OK");
    printf("# Avg bus bandwidth    : %g\n", mean);
    if (report->simulation)
      printf("# Most messages of one rank in a simulated call: %" PRIu64 "\n",
             report->most_messages);
  }
  if (!report->json) return true;
  fprintf(report->json, "\n], \"average_busbw_gbps\": %.6g, ", mean);
  write_wrong(report, wrong);
  fputs("}\n", report->json);
  return save_json(report);
}

void report_close(struct report *report) {
  if (report->json) fclose(report->json);
  free(report->json_text);
}
