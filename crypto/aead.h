/* AES-256-GCM under one key. One thread at a time may use a cipher. */
#ifndef CRYPTO_AEAD_H
#define CRYPTO_AEAD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { AEAD_KEY_BYTES = 32, AEAD_NONCE_BYTES = 12, AEAD_TAG_BYTES = 16 };

enum aead_provider { AEAD_FASTEST, AEAD_OPENSSL, AEAD_IPSEC_MB };

struct aead;

bool aead_available(enum aead_provider provider);

/* The name of the library that `provider` stands for on this machine. */
const char *aead_provider_name(enum aead_provider provider);

/* A number that no process forked from this one has. Zero if forks cannot be noticed. */
uint64_t aead_generation(void);

/* NULL if the provider is missing or memory is short. */
struct aead *aead_create(enum aead_provider provider, const uint8_t key[AEAD_KEY_BYTES]);
void aead_destroy(struct aead *aead);

/* Writes `size` bytes of ciphertext and then the tag to `sealed`, which is `plain` or apart from
 * it. Returns false, and writes nothing, in a process forked since the cipher was made. */
bool aead_seal(struct aead *aead, const uint8_t nonce[AEAD_NONCE_BYTES], const void *header,
               size_t header_size, const void *plain, size_t size, void *sealed);

/* Reads `size` bytes of ciphertext and the tag behind them. If it returns false, `plain` holds
 * rubbish that must not be used. */
bool aead_open(struct aead *aead, const uint8_t nonce[AEAD_NONCE_BYTES], const void *header,
               size_t header_size, const void *sealed, size_t size, void *plain);

#endif
