/* Taking a packet in. Until its tag has been checked, the only thing written is memory that holds
 * nothing: scratch, or the part of a message that the packet claims to bring. */
#include "transport/reliable/connection_parts.h"

/* How long an acknowledgement waits for data to ride on. */
#define ACK_DELAY_NS (250 * NS_PER_US)

static bool is_plausible(const struct connection *connection, const struct packet *packet,
                         const struct delivery *delivery) {
  size_t body_bytes = delivery->size - PACKET_OVERHEAD_BYTES;
  bool has_bitmap = packet->kind == PACKET_ACK || packet->kind == PACKET_REPLY;
  if (has_bitmap && (body_bytes % 8 || body_bytes > RECEIPT_BITMAP_BYTES)) return false;
  return packet->port < connection->card.port_count &&
         connection->card.ports[packet->port].kind ==
             connection->endpoint->ports[delivery->port]->kind;
}

static void take_credit(struct connection *connection, const struct packet *packet,
                        const struct delivery *delivery) {
  for (int channel = 0; channel < CHANNEL_COUNT; channel++)
    outbox_on_credit(&connection->outboxes[channel], packet->released[channel]);
  struct allowance *allowance =
      &connection->allowances[connection->endpoint->ports[delivery->port]->kind];
  allowance->loan = packet->grant;
  allowance->heard_ns = delivery->arrival_ns;
}

/* An older packet's bitmap is still true about what had arrived, but not about what is missing. */
static void take_report(struct connection *connection, const struct packet *packet,
                        const struct delivery *delivery, bool newest, uint64_t now_ns) {
  struct report report = {.top = expand_below(connection->next_counter, packet->top, 32),
                          .run = packet->run};
  if (report.top > connection->next_counter) return;
  bool has_bitmap = packet->kind == PACKET_ACK || packet->kind == PACKET_REPLY;
  if (has_bitmap) {
    report.bitmap = connection->endpoint->scratch;
    report.words = (delivery->size - PACKET_OVERHEAD_BYTES) / 8;
  } else if (report.top == connection->reported_top && report.run == connection->reported_run) {
    return;
  }
  connection->reported_top = report.top;
  connection->reported_run = report.run;
  flights_on_report(connection, packet, &report, has_bitmap && newest, delivery->arrival_ns,
                    now_ns);
}

/* Data and probes are answered, the way they came. */
static void note_for_answer(struct connection *connection, const struct packet *packet,
                            const struct delivery *delivery, uint64_t counter) {
  connection->way_back = (struct route){.local = delivery->port, .remote = packet->port};
  /* A mark must reach the sender, whatever arrives after it. */
  if (connection->timed.congested) return;
  connection->timed = (struct timed_packet){.counter = counter,
                                            .arrival_ns = delivery->arrival_ns,
                                            .known = true,
                                            .congested = delivery->congested};
}

static void owe_ack(struct connection *connection, const struct packet *packet,
                    const struct delivery *delivery, bool after_gap, uint64_t now_ns) {
  connection->ack_due_ns = least(connection->ack_due_ns, now_ns + ACK_DELAY_NS);
  connection->ack_now |= packet->ack_now || after_gap || delivery->congested;
  struct endpoint *endpoint = connection->endpoint;
  enum port_kind kind = endpoint->ports[delivery->port]->kind;
  loan_on_data(&connection->loans[kind], &endpoint->grants[kind], port_charge(kind, delivery->size),
               packet->ack_now, now_ns);
}

static void reply(struct connection *connection, const struct packet *probe, size_t size,
                  uint64_t now_ns) {
  struct packet packet = {
      .kind = PACKET_REPLY,
      .probe = {.path = probe->probe.path, .datagram_bytes = size, .counter = probe->counter}};
  transmit_control(connection, connection->way_back, &packet, 0, now_ns);
}

enum receive_result connection_receive(struct connection *connection, const struct packet *packet,
                                       const struct delivery *delivery, uint64_t now_ns) {
  struct receipts *receipts = &connection->receipts;
  uint64_t counter = receipts_expand(receipts, packet->counter);
  if (!is_plausible(connection, packet, delivery) || !receipts_is_new(receipts, counter))
    return RECEIVE_REJECTED;
  struct inbox *inbox = &connection->inboxes[packet->channel];
  struct placement placement = {0};
  if (packet->kind == PACKET_DATA &&
      !inbox_place(inbox, packet, delivery->size - PACKET_OVERHEAD_BYTES, &placement))
    return RECEIVE_REJECTED;
  uint8_t *plain = placement.target ? placement.target : connection->endpoint->scratch;
  if (!keyring_open(&connection->opening, counter, delivery->bytes, delivery->size, plain))
    return RECEIVE_REJECTED;

  bool newest = counter >= receipts->top, after_gap = counter > receipts->top, completed = false;
  receipts_add(receipts, counter, packet->horizon);
  if (packet->kind == PACKET_DATA) {
    completed = inbox_accept(inbox, &placement, plain);
    note_for_answer(connection, packet, delivery, counter);
    owe_ack(connection, packet, delivery, after_gap, now_ns);
  }
  if (newest) take_credit(connection, packet, delivery);
  if (packet->kind == PACKET_REPLY)
    probing_on_reply(connection, packet, delivery->arrival_ns, now_ns);
  take_report(connection, packet, delivery, newest, now_ns);
  if (packet->kind == PACKET_PROBE) {
    note_for_answer(connection, packet, delivery, counter);
    reply(connection, packet, delivery->size, now_ns);
  }
  return completed ? RECEIVE_COMPLETED_MESSAGE : RECEIVE_TAKEN;
}
