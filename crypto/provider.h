/* What aead.c asks of a library that implements AES-256-GCM. */
#ifndef CRYPTO_PROVIDER_H
#define CRYPTO_PROVIDER_H

#include "crypto/aead.h"

/* `key` is what `create` returned. Sealing and opening are as in aead.h. */
struct provider {
  const char *name;
  void *(*create)(const uint8_t key[AEAD_KEY_BYTES]);
  void (*destroy)(void *key);
  bool (*seal)(void *key, const uint8_t *nonce, const uint8_t *header, size_t header_size,
               const uint8_t *plain, size_t size, uint8_t *sealed);
  bool (*open)(void *key, const uint8_t *nonce, const uint8_t *header, size_t header_size,
               const uint8_t *sealed, size_t size, uint8_t *plain);
  bool uses_vaes; /* known only for intel-ipsec-mb */
};

/* Any thread may call these. */
const struct provider *provider_openssl(void);
bool provider_openssl_is_in_fips_mode(void);
/* Returns NULL if the build, the host or the CPU lacks what the library needs. */
const struct provider *provider_ipsec_mb(void);

#endif
