#include "crypto/keys.h"

#include <openssl/core_names.h>
#include <openssl/crypto.h>
#include <openssl/kdf.h>
#include <openssl/rand.h>
#include <stdlib.h>
#include <string.h>

static OSSL_PARAM octets(const char *name, const void *bytes, size_t size) {
  /* OpenSSL refuses NULL even for an empty string. */
  return OSSL_PARAM_construct_octet_string(name, (void *)(size ? bytes : ""), size);
}

static bool hkdf(void *out, size_t size, int mode, OSSL_PARAM key, OSSL_PARAM salt_or_info) {
  OSSL_PARAM parameters[] = {
      OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, "SHA256", 0),
      OSSL_PARAM_construct_int(OSSL_KDF_PARAM_MODE, &mode),
      key,
      salt_or_info,
      OSSL_PARAM_construct_end(),
  };
  EVP_KDF *kdf = EVP_KDF_fetch(NULL, OSSL_KDF_NAME_HKDF, NULL);
  EVP_KDF_CTX *context = kdf ? EVP_KDF_CTX_new(kdf) : NULL;
  bool ok = context && EVP_KDF_derive(context, out, size, parameters) == 1;
  EVP_KDF_CTX_free(context);
  EVP_KDF_free(kdf);
  return ok;
}

bool keys_random(void *bytes, size_t size) { return RAND_priv_bytes_ex(NULL, bytes, size, 0) == 1; }

bool keys_extract(struct secret *out, const struct secret *salt, const void *material,
                  size_t size) {
  static const struct secret no_salt; /* RFC 5869: as many zeros as the hash is long */
  if (!salt) salt = &no_salt;
  return hkdf(out->bytes, SECRET_BYTES, EVP_KDF_HKDF_MODE_EXTRACT_ONLY,
              octets(OSSL_KDF_PARAM_KEY, material, size),
              octets(OSSL_KDF_PARAM_SALT, salt->bytes, SECRET_BYTES));
}

bool keys_expand_info(void *out, size_t size, const struct secret *secret, const void *info,
                      size_t info_size) {
  return hkdf(out, size, EVP_KDF_HKDF_MODE_EXPAND_ONLY,
              octets(OSSL_KDF_PARAM_KEY, secret->bytes, SECRET_BYTES),
              octets(OSSL_KDF_PARAM_INFO, info, info_size));
}

bool keys_expand(void *out, size_t size, const struct secret *secret, const char *label,
                 const void *context, size_t context_size) {
  /* The parts are joined here, because some releases of OpenSSL keep only the last info
   * parameter. */
  size_t label_size = strlen(label) + 1;
  uint8_t *info = malloc(label_size + context_size);
  if (!info) return false;
  memcpy(info, label, label_size);
  if (context_size) memcpy(info + label_size, context, context_size);
  bool ok = keys_expand_info(out, size, secret, info, label_size + context_size);
  OPENSSL_cleanse(info, label_size + context_size);
  free(info);
  return ok;
}

bool keys_equal(const void *a, const void *b, size_t size) {
  return CRYPTO_memcmp(a, b, size) == 0;
}

void keys_wipe(void *bytes, size_t size) { OPENSSL_cleanse(bytes, size); }
