/* The keys of one direction of a connection. A packet's counter is its nonce, and the counter's
 * high bits are its key's epoch, so keys roll over without a word between the ends. */
#ifndef TRANSPORT_RELIABLE_KEYRING_H
#define TRANSPORT_RELIABLE_KEYRING_H

#include "crypto/aead.h"
#include "crypto/keys.h"

enum { SALT_BYTES = 16 };

struct key_source {
  struct secret secret;
  enum aead_provider provider;
  unsigned epoch_bits; /* a key seals 2^epoch_bits packets */
  uint64_t generation; /* aead_generation() of the only process that may derive keys */
};

/* A rank, and the random number that makes its connections unlike any earlier ones. */
struct identity {
  uint32_t rank;
  uint8_t salt[SALT_BYTES];
};

struct keyring {
  const struct key_source *source;
  struct identity sender, receiver;
  /* By the epoch's parity, so that stragglers of the last epoch still find their key. */
  struct epoch_key {
    uint64_t epoch;
    struct aead *aead;
  } keys[2];
};

/* Seals `size` bytes behind the header that `datagram` starts with. The caller never repeats a
 * counter. False if memory is short, or in a forked child. */
bool keyring_seal(struct keyring *keyring, uint64_t packet_number, uint8_t *datagram,
                  const void *plain, size_t size);

/* Opens the body of a whole datagram. A failure leaves rubbish in `plain` and the keyring as it
 * was. */
bool keyring_open(struct keyring *keyring, uint64_t packet_number, const uint8_t *datagram,
                  size_t size, void *plain);

void keyring_clear(struct keyring *keyring);

#endif
