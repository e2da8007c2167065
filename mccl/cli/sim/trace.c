#include "mccl/cli/sim/trace.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "mccl/cli/command.h"

static bool report_error(const struct sim_trace *trace) {
  return command_error("cannot write %s: %s", trace->path, strerror(errno));
}

bool sim_trace_open(struct sim_trace *trace, const char *path, int ranks, const char *simulation) {
  *trace = (struct sim_trace){path, fopen(path, "we")};
  if (!trace->file) return report_error(trace);
  fprintf(trace->file,
          "{\"otherData\":{\"mccl_trace_format\":1,\"origin_unix_ns\":\"0\",\"simulated\":true,"
          "\"simulation\":\"%s\"},\"displayTimeUnit\":\"ns\",\"traceEvents\":[",
          simulation);
  for (int rank = 0; rank < ranks; rank++)
    fprintf(trace->file,
            "%s\n{\"ph\":\"M\",\"pid\":%d,\"name\":\"process_name\","
            "\"args\":{\"name\":\"simulated rank %d\"}}",
            rank ? "," : "", rank + 1, rank);
  return true;
}

void sim_trace_add(const struct sim_trace *trace, const struct sim_span *span) {
  if (!trace->file) return;
  fprintf(trace->file,
          ",\n{\"ph\":\"X\",\"pid\":%d,\"tid\":%d,\"cat\":\"%s\",\"name\":\"%s\",\"ts\":%.3f,"
          "\"dur\":%.3f,\"args\":{\"bytes\":%" PRIu64 ",\"messages\":%" PRIu64 "}}",
          span->rank + 1, span->rank + 1, span->category, span->name, (double)span->start_ns / 1000,
          (double)(span->end_ns - span->start_ns) / 1000, span->bytes, span->messages);
}

bool sim_trace_close(struct sim_trace *trace) {
  if (!trace->file) return true;
  bool written = fputs("\n]}\n", trace->file) >= 0 && !ferror(trace->file);
  written &= fclose(trace->file) == 0;
  trace->file = NULL;
  return written || report_error(trace);
}
