/* Secrets and the key schedule. Any thread may call. */
#ifndef CRYPTO_KEYS_H
#define CRYPTO_KEYS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { SECRET_BYTES = 32 };

struct secret {
  uint8_t bytes[SECRET_BYTES];
};

/* What to tell the user if keys_random fails. */
#define KEYS_NO_RANDOM_TEXT "OpenSSL has no random numbers to give; check its configuration"

/* These return false only if OpenSSL fails. */
bool keys_random(void *bytes, size_t size);

/* HKDF-SHA-256's extract step: condenses `material` into a secret. `salt` may be NULL. */
bool keys_extract(struct secret *out, const struct secret *salt, const void *material, size_t size);

/* HKDF-SHA-256's expand step. The info is `label`, its terminating zero, then `context`. */
bool keys_expand(void *out, size_t size, const struct secret *secret, const char *label,
                 const void *context, size_t context_size);

/* Like keys_expand, but the caller supplies the whole info string. */
bool keys_expand_info(void *out, size_t size, const struct secret *secret, const void *info,
                      size_t info_size);

/* Compares in constant time. */
bool keys_equal(const void *a, const void *b, size_t size);

void keys_wipe(void *bytes, size_t size);

#endif
