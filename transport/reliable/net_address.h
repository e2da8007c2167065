/* What a rank tells the others about itself at start-up, and the routes that follow from it. */
#ifndef TRANSPORT_RELIABLE_NET_ADDRESS_H
#define TRANSPORT_RELIABLE_NET_ADDRESS_H

#include "transport/ports/port.h"
#include "transport/reliable/keyring.h"
#include "transport/reliable/path.h"

enum { CARD_BYTES = 512 };

struct card {
  uint8_t salt[SALT_BYTES];
  bool ports_named; /* the user chose them, so they are rails even if routers lie between */
  unsigned port_count;
  struct card_port {
    enum port_kind kind;
    uint32_t datagram_bytes, receive_credits;
    struct port_address address;
  } ports[MAX_PORTS];
};

void card_encode(const struct card *card, uint8_t bytes[CARD_BYTES]);
/* False if the bytes are not a card of this version. */
bool card_decode(struct card *card, const uint8_t bytes[CARD_BYTES]);

/* What every port of that kind can hold: a sender does not count its rails apart. 0 if none. */
uint32_t card_receive_credits(const struct card *card, enum port_kind kind);

/* Lists the routes worth probing from `ports` to the owner of `peer`. Returns how many. */
unsigned card_find_routes(const struct card *peer, struct port *const *ports, unsigned port_count,
                          struct route routes[MAX_PATHS]);

#endif
