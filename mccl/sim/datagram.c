#include "mccl/sim/datagram.h"

#include "mccl/sim/wire.h"

void datagram_trace(const struct datagram *datagram, const char *what) {
  static const char *const kinds[] = {"data", "ack", "probe", "reply"};
  static const char *const provenances[] = {"", " (copy)", " (invalid)"};
  const struct wire *wire = datagram->to->wire;
  if (!wire->traced) return;
  printf("%12.3f us  %d.%u > %d.%u flow %u  %-11s %4zu B", (double)wire->events->now_ns / 1000,
         datagram->from->owner.rank, datagram->from->rail, datagram->to->owner.rank,
         datagram->to->rail, datagram->flow, what, datagram->size);
  struct packet packet;
  if (packet_decode(&packet, datagram->bytes, datagram->size)) {
    printf("  %s #%u ack_end %u ack_run %u grant %u credit %u/%u", kinds[packet.kind],
           packet.packet_number, packet.ack_end, packet.ack_run, packet.grant, packet.credit_stream,
           packet.credit_limit);
    if (packet.kind == PACKET_DATA)
      printf(" message %u/%u unit %u%s", packet.stream, packet.data.message, packet.data.unit,
             packet.ack_now ? " ack-now" : "");
  }
  printf("%s\n", provenances[datagram->provenance]);
}

void datagram_drop(struct datagram *datagram, const char *cause) {
  datagram_trace(datagram, cause);
  struct observer *observer = datagram->to->owner.observer;
  if (observer) observer->on_gone(observer, datagram);
  free(datagram);
}
