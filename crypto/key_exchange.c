#include "crypto/key_exchange.h"

#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/evp.h>

struct key_pair *key_pair_new(struct public_key *own) {
  EVP_PKEY *key = EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256");
  size_t size = 0;
  if (key &&
      EVP_PKEY_get_octet_string_param(key, OSSL_PKEY_PARAM_ENCODED_PUBLIC_KEY, own->bytes,
                                      sizeof own->bytes, &size) == 1 &&
      size == sizeof own->bytes)
    return (struct key_pair *)key;
  EVP_PKEY_free(key);
  ERR_clear_error();
  return NULL;
}

void key_pair_free(struct key_pair *pair) { EVP_PKEY_free((EVP_PKEY *)pair); }

bool key_pair_derive(const struct key_pair *pair, const struct public_key *other,
                     const struct secret *salt, struct secret *shared) {
  EVP_PKEY *own = (EVP_PKEY *)pair, *peer = EVP_PKEY_new();
  EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_pkey(NULL, own, NULL);
  uint8_t point[SECRET_BYTES];
  size_t size = sizeof point;
  bool ok = peer && context && EVP_PKEY_copy_parameters(peer, own) == 1 &&
            EVP_PKEY_set1_encoded_public_key(peer, other->bytes, sizeof other->bytes) == 1 &&
            EVP_PKEY_derive_init(context) == 1 && EVP_PKEY_derive_set_peer(context, peer) == 1 &&
            EVP_PKEY_derive(context, point, &size) == 1 && keys_extract(shared, salt, point, size);
  keys_wipe(point, sizeof point);
  EVP_PKEY_CTX_free(context);
  EVP_PKEY_free(peer);
  if (!ok) ERR_clear_error();
  return ok;
}
