/* The first bytes on a TCP stream, by which the rank that dialled it proves who it is.
 * docs/wire-format.md has the layout. Any thread may call. */
#ifndef TRANSPORT_PORTS_TCP_TCP_PREFACE_H
#define TRANSPORT_PORTS_TCP_TCP_PREFACE_H

#include "crypto/keys.h"

enum {
  TCP_PREFACE_BYTES = 32,
  /* No TLS record starts with this byte, so streams can share a port with the control plane. */
  TCP_PREFACE_MARK = 0xd3,
};

struct tcp_preface {
  uint32_t sender, receiver; /* ranks; the receiver is authenticated, but not sent */
  /* Indices into the two ranks' network addresses. */
  uint8_t sender_port, receiver_port;
  uint8_t stripe;
  uint16_t listening_port; /* the sender's own TCP port number */
  /* It is higher in each stream that a port dials, so a copy of an old preface is refused. */
  uint32_t serial;
};

/* Returns false only if OpenSSL fails. */
bool tcp_preface_encode(const struct tcp_preface *preface, const struct secret *secret,
                        uint8_t bytes[TCP_PREFACE_BYTES]);
/* Returns false unless a holder of the secret made the bytes for `receiver`. */
bool tcp_preface_decode(struct tcp_preface *preface, const struct secret *secret, uint32_t receiver,
                        const uint8_t bytes[TCP_PREFACE_BYTES]);
/* Returns the stripe that the bytes name, without checking them. */
unsigned tcp_preface_stripe(const uint8_t bytes[TCP_PREFACE_BYTES]);

#endif
