#include "mccl/cli/smi_report.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "mccl/base/text.h"

enum { JSON_FORMAT = 1 };
static const double MEGA = 1e6;

static const char *state_of(const mcclStatus_t *status) {
  if (status->stopped) return "stopped";
  if (status->failure[0]) return "failed";
  if (status->waitedSeconds > 0) return "waiting";
  return status->call[0] ? "running" : "idle";
}

static bool starts_communicator(const struct smi_row *rows, size_t i) {
  return i == 0 || rows[i].status.id != rows[i - 1].status.id;
}

static char *next_line(char **rest) {
  char *line = strsep(rest, "\n");
  return line && line[0] ? line : NULL;
}

static const char *limit_name(mcclPathLimit_t limit) {
  switch (limit) {
  case mcclLimitWindow: return "window";
  case mcclLimitPeer: return "peer";
  case mcclLimitSocketBuffer: return "socket buffer";
  case mcclLimitProcessor: return "processor";
  default: return "";
  }
}

void smi_print_paths(const mcclPathStatus_t *paths, int count, int indent) {
  for (int i = 0; i < count; i++) {
    mcclPathStatus_t copy = paths[i], *path = &copy;
    const char *limit = limit_name(path->limit);
    printf("%*sto rank %d by %s on %s: %.0f Mb/s, round trip %.3f ms, %.2f%% lost%s%s\n", indent,
           "", path->peer, path->transport, text_make_printable(path->device),
           8 * path->bytesPerSecond / MEGA, 1e3 * path->roundTripSeconds, 100 * path->loss,
           limit[0] ? ", limited by the " : "", limit);
  }
}

static void print_row(struct smi_row *row, bool with_calls) {
  mcclStatus_t *status = &row->status;
  char links[32];
  snprintf(links, sizeof links, "%s%s%s%s", status->shmPeers ? "+shm" : "",
           status->udpPeers ? "+udp" : "", status->tcpPeers ? "+tcp" : "",
           status->verbsPeers ? "+verbs" : "");
  printf("%6d %7d  %-8s %-9s %9.0f %8.1f %8.1f %8.1f %7" PRIu64 " %8" PRIu64 "  %s", status->rank,
         status->pid, state_of(status), links[0] ? links + 1 : "-", row->calls_per_s,
         row->payload_per_s / MEGA, row->sent_per_s / MEGA, row->received_per_s / MEGA,
         status->retransmissions, status->rejectedPackets, status->call[0] ? status->call : "-");
  if (status->waitsFor >= 0) printf(", waits for rank %d", status->waitsFor);
  if (status->waitedSeconds > 0) printf(", for %.1f s", status->waitedSeconds);
  putchar('\n');
  smi_print_paths(row->paths, status->pathCount, 16);
  if (status->failure[0]) printf("%16s%s\n", "", text_make_printable(status->failure));
  char *rest = status->recentCalls;
  for (char *line; (with_calls || status->failure[0]) && (line = next_line(&rest));)
    printf("%16s%s\n", "", line);
}

void smi_print_table(struct smi_row *rows, size_t count, bool with_calls) {
  if (count == 0) puts("This user has no MCCL job on this host.");
  for (size_t i = 0; i < count; i++) {
    mcclStatus_t *status = &rows[i].status;
    if (starts_communicator(rows, i)) {
      printf("%scommunicator %016" PRIx64, i > 0 ? "\n" : "", status->id);
      if (status->name[0]) printf(" \"%s\"", text_make_printable(status->name));
      printf(", %d ranks\n%6s %7s  %-8s %-9s %9s %8s %8s %8s %7s %8s  %s\n", status->ranks, "rank",
             "pid", "state", "links", "calls/s", "MB/s", "net out", "net in", "resent", "rejected",
             "call");
    }
    print_row(&rows[i], with_calls);
  }
}

static void print_text(const char *before, const char *text) {
  char json[JSON_BYTES(sizeof((mcclStatus_t){0}.failure))];
  printf("%s%s", before, text[0] ? text_quote_json(json, text) : "null");
}

static void print_paths_json(const struct smi_row *row) {
  fputs(", \"paths\": [", stdout);
  for (int i = 0; i < row->status.pathCount; i++) {
    const mcclPathStatus_t *path = &row->paths[i];
    printf("%s{\"peer\": %d", i > 0 ? ", " : "", path->peer);
    print_text(", \"transport\": ", path->transport);
    print_text(", \"device\": ", path->device);
    printf(", \"bytes_per_s\": %.0f, \"round_trip_s\": %.6f, \"loss\": %.6f", path->bytesPerSecond,
           path->roundTripSeconds, path->loss);
    print_text(", \"limit\": ", limit_name(path->limit));
    putchar('}');
  }
  putchar(']');
}

static void print_rank_json(struct smi_row *row) {
  mcclStatus_t *status = &row->status;
  printf("{\"rank\": %d, \"pid\": %d, \"state\": \"%s\"", status->rank, status->pid,
         state_of(status));
  print_text(", \"call\": ", status->call);
  print_text(", \"failure\": ", status->failure);
  printf(status->waitsFor >= 0 ? ", \"waits_for\": %d" : ", \"waits_for\": null", status->waitsFor);
  printf(", \"waited_s\": %.3f, \"peers\": {\"shm\": %d, \"udp\": %d, \"tcp\": %d, \"verbs\": %d}",
         status->waitedSeconds, status->shmPeers, status->udpPeers, status->tcpPeers,
         status->verbsPeers);
  const struct {
    const char *name;
    uint64_t value;
  } figures[] = {{"calls", status->calls},
                 {"payload_bytes", status->payloadBytes},
                 {"bytes_sent", status->bytesSent},
                 {"bytes_received", status->bytesReceived},
                 {"packets_sent", status->packetsSent},
                 {"packets_received", status->packetsReceived},
                 {"retransmissions", status->retransmissions},
                 {"rejected_packets", status->rejectedPackets},
                 {"calls_per_s", (uint64_t)row->calls_per_s},
                 {"payload_bytes_per_s", (uint64_t)row->payload_per_s},
                 {"bytes_sent_per_s", (uint64_t)row->sent_per_s},
                 {"bytes_received_per_s", (uint64_t)row->received_per_s}};
  for (size_t i = 0; i < sizeof figures / sizeof *figures; i++)
    printf(", \"%s\": %" PRIu64, figures[i].name, figures[i].value);
  print_paths_json(row);
  fputs(", \"recent_calls\": [", stdout);
  char *rest = status->recentCalls;
  for (char *line; (line = next_line(&rest));)
    print_text(line == status->recentCalls ? "" : ", ", line);
  fputs("]}", stdout);
}

void smi_print_json(struct smi_row *rows, size_t count) {
  printf("{\"format\": %d, \"communicators\": [", JSON_FORMAT);
  for (size_t i = 0; i < count; i++) {
    const mcclStatus_t *status = &rows[i].status;
    bool starts = starts_communicator(rows, i);
    if (i > 0) fputs(starts ? "]}, " : ", ", stdout);
    if (starts) {
      printf("{\"id\": \"%016" PRIx64 "\", \"size\": %d", status->id, status->ranks);
      print_text(", \"name\": ", status->name);
      fputs(", \"ranks\": [", stdout);
    }
    print_rank_json(&rows[i]);
  }
  puts(count > 0 ? "]}]}" : "]}");
}
