#include "tests/sim/cipher_watch.h"

#include "crypto/aead.h"
#include "mccl/sim/fingerprints.h"
#include "mccl/sim/require.h"

/* The protocol gets this wrapper in place of a cipher. */
struct watched {
  struct aead *real;
  uint64_t key_print, seals;
};

static struct watch {
  struct fingerprints keys, pairs;
  uint64_t seals_per_key;
} watch;

#define WRAP(name)                                                                                 \
  __typeof__(name) real_##name __asm__("__real_" #name), watched_##name __asm__("__wrap_" #name)

WRAP(aead_create);
WRAP(aead_destroy);
WRAP(aead_seal);
WRAP(aead_open);

void cipher_watch_start(unsigned epoch_bits) {
  fingerprints_free(&watch.keys);
  fingerprints_free(&watch.pairs);
  watch = (struct watch){.seals_per_key = UINT64_C(1) << epoch_bits};
}

uint64_t cipher_watch_seals(void) { return watch.pairs.count; }

struct aead *watched_aead_create(enum aead_provider provider, const uint8_t key[AEAD_KEY_BYTES]) {
  struct watched *watched = allocate(1, sizeof *watched);
  watched->real = real_aead_create(provider, key);
  REQUIRE(watched->real, "the cipher cannot be made");
  watched->key_print = fingerprint(0, key, AEAD_KEY_BYTES);
  return (struct aead *)watched;
}

void watched_aead_destroy(struct aead *aead) {
  if (aead) real_aead_destroy(((struct watched *)aead)->real);
  free(aead);
}

bool watched_aead_seal(struct aead *aead, const uint8_t nonce[AEAD_NONCE_BYTES], const void *header,
                       size_t header_size, const void *plain, size_t size, void *sealed) {
  struct watched *watched = (struct watched *)aead;
  REQUIRE(fingerprints_add(&watch.pairs, fingerprint(watched->key_print, nonce, AEAD_NONCE_BYTES)),
          "a key and nonce pair repeats");
  REQUIRE(watched->seals > 0 || fingerprints_add(&watch.keys, watched->key_print),
          "a key seals in two epochs or directions");
  REQUIRE(++watched->seals <= watch.seals_per_key, "a key seals more than its %" PRIu64 " packets",
          watch.seals_per_key);
  return real_aead_seal(watched->real, nonce, header, header_size, plain, size, sealed);
}

bool watched_aead_open(struct aead *aead, const uint8_t nonce[AEAD_NONCE_BYTES], const void *header,
                       size_t header_size, const void *sealed, size_t size, void *plain) {
  return real_aead_open(((struct watched *)aead)->real, nonce, header, header_size, sealed, size,
                        plain);
}
