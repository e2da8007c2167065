#include "transport/reliable/keyring.h"

#include "transport/reliable/bytes.h"
#include "transport/reliable/packet.h"

enum { IDENTITY_BYTES = 4 + SALT_BYTES };

static void store_identity(uint8_t *bytes, const struct identity *identity) {
  store_le(bytes, identity->rank, 4);
  memcpy(bytes + 4, identity->salt, SALT_BYTES);
}

static struct aead *derive(const struct keyring *keyring, uint64_t epoch) {
  if (keyring->source->generation != aead_generation()) return NULL;
  uint8_t context[2 * IDENTITY_BYTES + 12], key[AEAD_KEY_BYTES];
  store_identity(context, &keyring->sender);
  store_identity(context + IDENTITY_BYTES, &keyring->receiver);
  store_le(context + 2 * IDENTITY_BYTES, epoch, 8);
  const struct key_source *source = keyring->source;
  store_le(context + 2 * IDENTITY_BYTES + 8, source->stripe, 4);
  struct aead *aead = NULL;
  if (keys_expand(key, sizeof key, &source->secret, "mccl packet key 2", context, sizeof context))
    aead = aead_create(source->provider, key);
  keys_wipe(key, sizeof key);
  return aead;
}

/* Returns the cached key for `packet_number`, or derives a new one. The new key is cached only if
 * it works, so that a forged packet cannot evict a good key. */
static struct epoch_key find(const struct keyring *keyring, uint64_t packet_number) {
  uint64_t epoch = packet_number >> keyring->source->epoch_bits;
  struct epoch_key kept = keyring->keys[epoch & 1];
  if (kept.aead && kept.epoch == epoch) return kept;
  return (struct epoch_key){epoch, derive(keyring, epoch)};
}

static bool keep_or_discard(struct keyring *keyring, struct epoch_key key, bool worked) {
  struct epoch_key *kept = &keyring->keys[key.epoch & 1];
  if (kept->aead == key.aead) return worked;
  aead_destroy(worked ? kept->aead : key.aead);
  if (worked) *kept = key;
  return worked;
}

static void make_nonce(uint8_t nonce[AEAD_NONCE_BYTES], uint64_t packet_number) {
  store_le(nonce, packet_number, 8);
  store_le(nonce + 8, 0, 4);
}

bool keyring_seal(struct keyring *keyring, uint64_t packet_number, uint8_t *datagram,
                  const void *plain, size_t size) {
  uint8_t nonce[AEAD_NONCE_BYTES];
  make_nonce(nonce, packet_number);
  struct epoch_key key = find(keyring, packet_number);
  return keep_or_discard(keyring, key,
                         key.aead && aead_seal(key.aead, nonce, datagram, PACKET_HEADER_BYTES,
                                               plain, size, datagram + PACKET_HEADER_BYTES));
}

bool keyring_open(struct keyring *keyring, uint64_t packet_number, const uint8_t *datagram,
                  size_t size, void *plain) {
  uint8_t nonce[AEAD_NONCE_BYTES];
  make_nonce(nonce, packet_number);
  struct epoch_key key = find(keyring, packet_number);
  return keep_or_discard(keyring, key,
                         key.aead && aead_open(key.aead, nonce, datagram, PACKET_HEADER_BYTES,
                                               datagram + PACKET_HEADER_BYTES,
                                               size - PACKET_OVERHEAD_BYTES, plain));
}

void keyring_clear(struct keyring *keyring) {
  for (int i = 0; i < 2; i++) {
    aead_destroy(keyring->keys[i].aead);
    keyring->keys[i].aead = NULL;
  }
}
