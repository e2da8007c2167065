/* Elliptic-curve Diffie-Hellman on P-256, which every OpenSSL policy allows. It gives two members
 * of a job a secret that the other members cannot derive. One thread at a time may use a pair. */
#ifndef CRYPTO_KEY_EXCHANGE_H
#define CRYPTO_KEY_EXCHANGE_H

#include "crypto/keys.h"

struct public_key {
  uint8_t bytes[65]; /* an uncompressed point */
};

struct key_pair;

/* NULL if OpenSSL fails. The free accepts NULL. */
struct key_pair *key_pair_new(struct public_key *own);
void key_pair_free(struct key_pair *pair);

/* Both sides get the same secret. Returns false if `other` is not on the curve. */
bool key_pair_derive(const struct key_pair *pair, const struct public_key *other,
                     const struct secret *salt, struct secret *shared);

#endif
