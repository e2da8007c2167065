/* Acknowledgement processing and loss detection. A packet is lost when a later one on the same path
 * has arrived and it has not. A timeout alone only sends a probe. */
#include <stdlib.h>

#include "transport/reliable/connection_parts.h"

enum { FIRST_BATCH_SLOTS = 16 };
/* A feature is turned off after so many round trips in a row in which nothing with it arrived. */
enum { ECN_FAILURES = 3, SEGMENTATION_FAILURES = 4 };

/* The loss timer allows this long for the peer to acknowledge a packet that came just in time. */
#define LATE_ACK_NS NS_PER_MS

bool sent_batches_make_room(struct connection *connection) {
  unsigned count = connection->sent_batch_count, slots = connection->batch_slot_count;
  if (count == MAX_SENT_BATCHES) return false;
  if (slots && connection->sent_batches + count < connection->batch_slots + slots) return true;
  struct sent_batch *array = connection->batch_slots;
  if (2 * count >= slots) {
    slots = max_u64(2 * (uint64_t)slots, FIRST_BATCH_SLOTS);
    array = malloc(slots * sizeof *array);
    if (!array) return false;
  }
  if (count) memmove(array, connection->sent_batches, count * sizeof *array);
  if (array != connection->batch_slots) free(connection->batch_slots);
  connection->sent_batches = connection->batch_slots = array;
  connection->batch_slot_count = slots;
  return true;
}

static unsigned highest_bit(uint64_t mask) { return 63 - __builtin_clzll(mask); }

struct batch_totals sent_batch_totals(const struct sent_batch *batch, uint64_t mask,
                                      enum port_kind kind) {
  uint32_t full_bytes = batch->fragment_bytes;
  uint32_t last_bytes = batch->range.span.bytes - (batch->packets - 1) * full_bytes;
  uint32_t last = mask >> (batch->packets - 1) & 1, full = __builtin_popcountll(mask) - last;
  uint32_t payload_bytes = full * full_bytes + last * last_bytes;
  return (struct batch_totals){
      .packets = full + last,
      .payload_bytes = payload_bytes,
      .datagram_bytes = payload_bytes + (full + last) * PACKET_OVERHEAD_BYTES,
      .credits = full * port_credit_cost(kind, full_bytes + PACKET_OVERHEAD_BYTES) +
                 last * port_credit_cost(kind, last_bytes + PACKET_OVERHEAD_BYTES),
      .largest_bytes = (full ? full_bytes : last_bytes) + PACKET_OVERHEAD_BYTES,
  };
}

uint64_t sent_batches_unacked_range(const struct connection *connection) {
  if (!connection->sent_batch_count) return 0;
  const struct sent_batch *oldest = &connection->sent_batches[0];
  return connection->next_packet_number - oldest->first_packet_number -
         __builtin_ctzll(oldest->outstanding);
}

/* A path that drops marked packets loses segmented batches too, so ECN is suspected first. */
static void test_features(struct path *path, const struct sent_batch *batch, bool lost,
                          uint64_t now_ns) {
  if (!lost) {
    if (batch->ecn_capable) workaround_on_arrived(&path->without_ecn, batch->sent_ns);
    if (batch->segmented) workaround_on_arrived(&path->without_segmentation, batch->sent_ns);
    return;
  }
  if (batch->segmented)
    workaround_on_lost(&path->without_segmentation, SEGMENTATION_FAILURES, batch->sent_ns, now_ns);
  if (batch->ecn_capable &&
      workaround_on_lost(&path->without_ecn, ECN_FAILURES, batch->sent_ns, now_ns))
    path->without_segmentation.failures = 0;
}

/* Removes packets from flight, and returns their credit and their share of the congestion
 * window. */
static struct batch_totals resolve(struct connection *connection, struct sent_batch *batch,
                                   uint64_t mask, bool lost, uint64_t now_ns) {
  struct path *path = &connection->paths[batch->path];
  struct batch_totals totals =
      sent_batch_totals(batch, mask, route_port(connection, path->route)->kind);
  batch->outstanding &= ~mask;
  struct send_credit *credit = path_send_credit(connection, path);
  credit->in_flight -= totals.credits;
  credit->since_ack_request = min_u64(credit->since_ack_request, credit->in_flight);
  congestion_on_resolved(&path->congestion, totals.datagram_bytes, totals.packets, lost,
                         !batch->outstanding);
  path_figures_on_resolved(&path->figures, totals.packets, lost);
  test_features(path, batch, lost, now_ns);
  pmtud_on_data(&path->pmtud, totals.largest_bytes, lost, now_ns);
  return totals;
}

static void acknowledge(struct connection *connection, struct sent_batch *batch, uint64_t mask,
                        uint64_t acked_ns, uint64_t now_ns) {
  struct batch_totals totals = resolve(connection, batch, mask, false, now_ns);
  struct path *path = &connection->paths[batch->path];
  struct congestion *congestion = &path->congestion;
  congestion_on_delivery(congestion, (struct delivery){totals.datagram_bytes, batch->sent_ns,
                                                       congestion->queue_ns, batch->after_pause});
  send_credit_on_acknowledged(path_send_credit(connection, path), totals.credits,
                              path_credit_round_trip_ns(path), batch->after_pause, now_ns);
  if (batch->stream) {
    send_queue_on_acknowledged(&batch->stream->queue, batch->range.number, totals.payload_bytes);
    send_stream_update(batch->stream);
  }
  if (batch->was_overtaken)
    path_on_late_arrival(path, saturating_sub(acked_ns, batch->sent_ns), now_ns);
  path_on_data_arrived(path, batch->first_packet_number + highest_bit(mask), now_ns);
}

static void declare_lost(struct connection *connection, struct sent_batch *batch, uint64_t mask,
                         uint64_t now_ns) {
  connection->endpoint->retransmissions += resolve(connection, batch, mask, true, now_ns).packets;
  path_on_data_lost(&connection->paths[batch->path], batch->first_packet_number + highest_bit(mask),
                    now_ns);
  if (!batch->stream) return;
  struct byte_range whole = batch->range.span;
  for (; mask; mask &= mask - 1) {
    uint32_t skipped = __builtin_ctzll(mask) * batch->fragment_bytes;
    struct byte_range span = {whole.offset + skipped,
                              min_u64(batch->fragment_bytes, whole.bytes - skipped)};
    send_queue_on_lost(&batch->stream->queue, (struct message_range){batch->range.number, span});
  }
  send_stream_update(batch->stream);
}

/* Removes the finished batches among the oldest `count`. The newer ones stay where they are, so an
 * acknowledgement costs no more on a long path. */
static void compact(struct connection *connection, unsigned count) {
  unsigned removed = count;
  for (unsigned i = count; i-- > 0;)
    if (connection->sent_batches[i].outstanding)
      connection->sent_batches[--removed] = connection->sent_batches[i];
  connection->sent_batch_count -= removed;
  connection->sent_batches =
      connection->sent_batch_count ? connection->sent_batches + removed : connection->batch_slots;
}

void sent_batches_take_timing(struct path *path, const struct packet *packet, uint64_t sent_ns,
                              uint64_t sending_ns, uint64_t arrival_ns) {
  if (packet->delay_us == PACKET_UNTIMED) return;
  struct delay_sample sample = {
      .round_trip_ns = saturating_sub(arrival_ns, sent_ns + packet->delay_us * NS_PER_US),
      .one_way_us = packet->arrival_us - sent_ns / NS_PER_US,
      .sending_ns = sending_ns,
      .congested = packet->congested,
  };
  path->figures.unread_ns = (7 * path->figures.unread_ns + packet->delay_us * NS_PER_US) / 8;
  congestion_on_delay(&path->congestion, sample, arrival_ns);
  for (struct path *other = path->first_flow; other; other = other->next_flow)
    congestion_learn_from(&other->congestion, &path->congestion);
}

/* Returns when the acknowledgement would have arrived if the peer had sent it at once. */
static uint64_t prompt_arrival_ns(const struct packet *packet, uint64_t arrival_ns) {
  return saturating_sub(arrival_ns,
                        packet->delay_us == PACKET_UNTIMED ? 0 : packet->delay_us * NS_PER_US);
}

/* Returns how many of the oldest batches the acknowledgement covers. */
static unsigned take_arrivals(struct connection *connection, const struct packet *packet,
                              const struct ack_ranges *ranges, uint64_t arrival_ns,
                              uint64_t now_ns) {
  for (unsigned i = 0; i < connection->sent_batch_count; i++) {
    struct sent_batch *batch = &connection->sent_batches[i];
    if (batch->first_packet_number >= ranges->ack_end) return i;
    uint64_t arrived = batch->outstanding & ack_ranges_bits(ranges, batch->first_packet_number);
    if (!arrived) continue;
    uint16_t timed = packet->timed - (uint16_t)batch->first_packet_number;
    if (timed < batch->packets && arrived >> timed & 1)
      sent_batches_take_timing(&connection->paths[batch->path], packet, batch->sent_ns,
                               batch->sending_ns, arrival_ns);
    acknowledge(connection, batch, arrived, prompt_arrival_ns(packet, arrival_ns), now_ns);
  }
  return connection->sent_batch_count;
}

static void find_losses(struct connection *connection, unsigned count, uint64_t acked_ns,
                        uint64_t now_ns) {
  connection->loss_due_ns = NEVER_NS;
  for (unsigned i = 0; i < count; i++) {
    struct sent_batch *batch = &connection->sent_batches[i];
    const struct path *path = &connection->paths[batch->path];
    uint64_t overtaken =
        batch->outstanding & low_bits(saturating_sub(path->delivered, batch->first_packet_number));
    if (!overtaken) continue;
    uint64_t deadline_ns = path_loss_deadline(path, batch->sent_ns);
    batch->was_overtaken = acked_ns < deadline_ns;
    if (!batch->was_overtaken)
      declare_lost(connection, batch, overtaken, now_ns);
    else
      connection->loss_due_ns = min_u64(connection->loss_due_ns, deadline_ns + LATE_ACK_NS);
  }
}

void sent_batches_on_loss_due(struct connection *connection, uint64_t now_ns) {
  find_losses(connection, connection->sent_batch_count, now_ns - LATE_ACK_NS, now_ns);
  compact(connection, connection->sent_batch_count);
}

void sent_batches_on_ack(struct connection *connection, const struct packet *packet,
                         const struct ack_ranges *ranges, bool complete, uint64_t arrival_ns,
                         uint64_t now_ns) {
  unsigned covered = take_arrivals(connection, packet, ranges, arrival_ns, now_ns);
  if (complete) find_losses(connection, covered, prompt_arrival_ns(packet, arrival_ns), now_ns);
  compact(connection, covered);
  if (!connection->sent_batch_count) connection->loss_due_ns = NEVER_NS;
  for (unsigned i = 0; i < connection->path_count; i++) {
    struct path *path = &connection->paths[i];
    if (!path->live) continue;
    if (path->last_lost && ack_ranges_bits(ranges, path->last_lost - 1) & 1)
      path_on_reordering(path, now_ns);
    congestion_on_progress(&path->congestion, path->delivered, connection->next_packet_number);
  }
}

void sent_batches_abandon(struct connection *connection, unsigned path, uint64_t now_ns) {
  for (unsigned i = 0; i < connection->sent_batch_count; i++) {
    struct sent_batch *batch = &connection->sent_batches[i];
    if (batch->path == path) declare_lost(connection, batch, batch->outstanding, now_ns);
  }
  compact(connection, connection->sent_batch_count);
}
