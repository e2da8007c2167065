#include "transport/reliable/path_signal.h"

#include "transport/reliable/bytes.h"

enum { HEADER_BYTES = 4 };

size_t path_signal_encode(const struct path_signal *signal, uint8_t bytes[SIGNAL_MAX_BYTES]) {
  bytes[0] = signal->stripe;
  bytes[1] = signal->flags;
  store_le(bytes + 2, signal->addresses.known, 2);
  size_t size = HEADER_BYTES;
  for (unsigned port = 0; port < MAX_PORTS; port++) {
    if (!(signal->addresses.known >> port & 1)) continue;
    memcpy(bytes + size, signal->addresses.of_port[port].bytes, PORT_ADDRESS_BYTES);
    size += PORT_ADDRESS_BYTES;
  }
  return size;
}

bool path_signal_decode(struct path_signal *signal, const uint8_t *bytes, size_t size) {
  if (size < HEADER_BYTES) return false;
  uint16_t known = load_le(bytes + 2, 2);
  if (known >> MAX_PORTS ||
      size != HEADER_BYTES + (size_t)__builtin_popcount(known) * PORT_ADDRESS_BYTES)
    return false;
  *signal = (struct path_signal){.stripe = bytes[0], .flags = bytes[1], .addresses.known = known};
  bytes += HEADER_BYTES;
  for (unsigned port = 0; port < MAX_PORTS; port++) {
    if (!(known >> port & 1)) continue;
    memcpy(signal->addresses.of_port[port].bytes, bytes, PORT_ADDRESS_BYTES);
    bytes += PORT_ADDRESS_BYTES;
  }
  return true;
}
