#include "transport/reliable/net_address.h"

#include "transport/reliable/bytes.h"
#include "transport/reliable/packet.h"

enum {
  FLAG_PORTS_NAMED = 1,
  SALT_OFFSET = 16,
  PORTS_OFFSET = 32,
  PORT_BYTES = 8 + PORT_ADDRESS_BYTES,
};

_Static_assert(PORTS_OFFSET + MAX_PORTS * PORT_BYTES <= CARD_BYTES, "a card holds every port");

void card_encode(const struct card *card, uint8_t bytes[CARD_BYTES]) {
  memset(bytes, 0, CARD_BYTES);
  bytes[0] = PACKET_VERSION;
  bytes[1] = card->port_count;
  bytes[2] = card->ports_named ? FLAG_PORTS_NAMED : 0;
  memcpy(bytes + SALT_OFFSET, card->salt, SALT_BYTES);
  for (unsigned i = 0; i < card->port_count; i++) {
    uint8_t *entry = bytes + PORTS_OFFSET + i * PORT_BYTES;
    entry[0] = card->ports[i].kind;
    store_le(entry + 2, least(card->ports[i].datagram_bytes, PACKET_MAX_BYTES), 2);
    store_le(entry + 4, card->ports[i].receive_credits, 4);
    memcpy(entry + 8, card->ports[i].address.bytes, PORT_ADDRESS_BYTES);
  }
}

bool card_decode(struct card *card, const uint8_t bytes[CARD_BYTES]) {
  if (bytes[0] != PACKET_VERSION || bytes[1] > MAX_PORTS) return false;
  *card = (struct card){.port_count = bytes[1], .ports_named = bytes[2] & FLAG_PORTS_NAMED};
  memcpy(card->salt, bytes + SALT_OFFSET, SALT_BYTES);
  for (unsigned i = 0; i < card->port_count; i++) {
    const uint8_t *entry = bytes + PORTS_OFFSET + i * PORT_BYTES;
    struct card_port *port = &card->ports[i];
    *port = (struct card_port){.kind = entry[0],
                               .datagram_bytes = load_le(entry + 2, 2),
                               .receive_credits = load_le(entry + 4, 4)};
    memcpy(port->address.bytes, entry + 8, PORT_ADDRESS_BYTES);
    if (entry[0] >= PORT_KINDS || port->datagram_bytes < PORT_MIN_DATAGRAM_BYTES) return false;
  }
  return true;
}

uint32_t card_receive_credits(const struct card *card, enum port_kind kind) {
  uint64_t credits = UINT64_MAX;
  for (unsigned i = 0; i < card->port_count; i++)
    if (card->ports[i].kind == kind) credits = least(credits, card->ports[i].receive_credits);
  return credits == UINT64_MAX ? 0 : credits;
}
