/* The keys of one direction of a connection, which owns them. A packet's number is its nonce, and
 * the number's high bits are its key's epoch, so keys are updated without any signalling. */
#ifndef TRANSPORT_RELIABLE_KEYRING_H
#define TRANSPORT_RELIABLE_KEYRING_H

#include "crypto/aead.h"
#include "crypto/keys.h"

enum { SALT_BYTES = 16 };

struct key_source {
  struct secret secret;
  uint32_t stripe; /* networks that share a secret have different keys if they differ in this */
  enum aead_provider provider;
  unsigned epoch_bits; /* a key seals 2^epoch_bits packets */
  uint64_t generation; /* aead_generation() of the only process that may derive keys */
};

/* A rank, and a random salt that makes its keys differ from those of any earlier connection. */
struct identity {
  uint32_t rank;
  uint8_t salt[SALT_BYTES];
};

struct keyring {
  const struct key_source *source;
  struct identity sender, receiver;
  /* Indexed by the epoch's parity, so that late packets of the previous epoch still find their
   * key. */
  struct epoch_key {
    uint64_t epoch;
    struct aead *aead;
  } keys[2];
};

/* Encrypts `size` bytes into `datagram`, behind the header that is already there. The caller must
 * never repeat a packet number. Returns false if memory is short, or in a forked child. */
bool keyring_seal(struct keyring *keyring, uint64_t packet_number, uint8_t *datagram,
                  const void *plain, size_t size);

/* Decrypts the body of a whole datagram. A failure leaves garbage in `plain` and the keyring
 * unchanged. */
bool keyring_open(struct keyring *keyring, uint64_t packet_number, const uint8_t *datagram,
                  size_t size, void *plain);

void keyring_clear(struct keyring *keyring);

#endif
