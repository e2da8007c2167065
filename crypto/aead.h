/* AES-256-GCM under one key. The creator destroys a cipher, and one thread at a time may use it. */
#ifndef CRYPTO_AEAD_H
#define CRYPTO_AEAD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { AEAD_KEY_BYTES = 32, AEAD_NONCE_BYTES = 12, AEAD_TAG_BYTES = 16 };

enum aead_provider { AEAD_FASTEST, AEAD_OPENSSL, AEAD_IPSEC_MB };

struct aead;

bool aead_available(enum aead_provider provider);

struct aead_report {
  const char *library; /* the one that a provider stands for on this machine */
  const char *advice;  /* a sentence on how to get a faster one, or NULL if none is known */
};

struct aead_report aead_report(enum aead_provider provider);

/* Returns a number that differs in every process forked from this one, or 0 if forks cannot be
 * detected. */
uint64_t aead_generation(void);

/* Returns NULL if the provider is missing or memory is short. */
struct aead *aead_create(enum aead_provider provider, const uint8_t key[AEAD_KEY_BYTES]);
/* Accepts NULL. */
void aead_destroy(struct aead *aead);

/* Writes `size` bytes of ciphertext and then the tag to `sealed`, which either equals `plain` or
 * does not overlap it. Returns false, and writes nothing, in a process forked since the cipher was
 * made. */
bool aead_seal(struct aead *aead, const uint8_t nonce[AEAD_NONCE_BYTES], const void *header,
               size_t header_size, const void *plain, size_t size, void *sealed);

/* Reads `size` bytes of ciphertext and the tag behind them. If it returns false, `plain` holds
 * unauthenticated bytes that must not be used. */
bool aead_open(struct aead *aead, const uint8_t nonce[AEAD_NONCE_BYTES], const void *header,
               size_t header_size, const void *sealed, size_t size, void *plain);

#endif
