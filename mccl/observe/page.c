#include "mccl/observe/page.h"

#include <stdio.h>
#include <string.h>

#include "transport/os/clock.h"

struct signature_text call_record_format(const struct call_record *record) {
  if (record->kind == CALL_COLLECTIVE) return signature_format(&record->signature);
  struct signature_text out;
  if (record->tag < 0)
    snprintf(out.text, sizeof out.text, "mcclCommCreateGroup with rank %d (tag %d)", record->peer,
             -1 - record->tag);
  else if (record->peer == MCCL_ANY_SOURCE)
    snprintf(out.text, sizeof out.text, "recv from any rank (tag %d)", record->tag);
  else
    snprintf(out.text, sizeof out.text, "%s rank %d (tag %d)",
             record->kind == CALL_SEND ? "send to" : "recv from", record->peer, record->tag);
  return out;
}

static void describe_calls(const struct page *page, mcclStatus_t *status) {
  size_t used = 0;
  for (uint64_t n = page->calls < RECORDED_CALLS ? 0 : page->calls - RECORDED_CALLS;
       n < page->calls; n++) {
    const struct call_record *record = &page->recent[n % RECORDED_CALLS];
    struct signature_text call = call_record_format(record);
    const char *state = record->state == CALL_RUNNING    ? "running"
                        : record->state == CALL_FINISHED ? "finished"
                                                         : "failed";
    used += (size_t)snprintf(status->recentCalls + used, sizeof status->recentCalls - used,
                             "%s: %s\n", call.text, state);
    if (record->state == CALL_RUNNING) memcpy(status->call, call.text, sizeof status->call);
  }
}
_Static_assert(RECORDED_CALLS *(sizeof(struct signature_text) + sizeof ": finished\n") <=
                   sizeof((mcclStatus_t){0}.recentCalls),
               "every line fits");

static void describe_paths(const struct path_list *list, mcclStatus_t *status) {
  static const mcclPathLimit_t limits[BOTTLENECKS] = {[BOTTLENECK_WINDOW] = mcclLimitWindow,
                                                      [BOTTLENECK_PEER] = mcclLimitPeer,
                                                      [BOTTLENECK_SOCKET_BUFFER] =
                                                          mcclLimitSocketBuffer,
                                                      [BOTTLENECK_PROCESSOR] = mcclLimitProcessor};
  status->pathCount = list->count < MCCL_STATUS_PATHS ? (int)list->count : MCCL_STATUS_PATHS;
  for (int i = 0; i < status->pathCount; i++) {
    const struct path_report *report = &list->reports[i];
    mcclPathStatus_t *path = &status->paths[i];
    *path = (mcclPathStatus_t){
        .peer = list->peers[i],
        .limit = report->bottleneck < BOTTLENECKS ? limits[report->bottleneck] : mcclLimitNone,
        .bytesPerSecond = (double)report->bytes_per_s,
        .roundTripSeconds = (double)report->round_trip_ns / (double)NS_PER_S,
        .loss =
            report->resolved_packets ? (double)report->lost_packets / report->resolved_packets : 0};
    snprintf(path->transport, sizeof path->transport, "%s", port_kind_name(report->kind));
    memcpy(path->device, report->device, sizeof path->device - 1);
  }
}

void page_describe(const struct page *page, mcclStatus_t *status, mcclPathStatus_t *paths) {
  *status = (mcclStatus_t){.size = sizeof *status,
                           .id = page->id,
                           .rank = page->rank,
                           .ranks = page->ranks,
                           .shmPeers = page->peers.shm,
                           .udpPeers = page->peers.udp,
                           .verbsPeers = page->peers.verbs,
                           .tcpPeers = page->peers.tcp,
                           .paths = paths,
                           .waitsFor = -1,
                           .deadRank = page->failure[0] ? page->dead_rank : -1,
                           .calls = page->calls,
                           .payloadBytes = page->payload_bytes,
                           .bytesSent = page->network.bytes_sent,
                           .bytesReceived = page->network.bytes_received,
                           .packetsSent = page->network.packets_sent,
                           .packetsReceived = page->network.packets_received,
                           .retransmissions = page->network.retransmissions,
                           .rejectedPackets = page->network.rejected};
  memcpy(status->name, page->name, sizeof status->name - 1);
  memcpy(status->failure, page->failure, sizeof status->failure - 1);
  describe_calls(page, status);
  if (paths) describe_paths(&page->paths, status);
  uint64_t now_ns = clock_now_ns();
  if (page->waiting_since_ns == 0 || page->waiting_since_ns > now_ns) return;
  memcpy(status->call, call_record_format(&page->stalled).text, sizeof status->call);
  status->waitsFor = page->waits_for;
  status->waitedSeconds = (double)(now_ns - page->waiting_since_ns) / (double)NS_PER_S;
}
