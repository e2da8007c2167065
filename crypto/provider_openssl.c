#include "crypto/provider.h"

#include <limits.h>
#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <openssl/provider.h>

/* The context keeps the expanded key, and each packet sets only the nonce. GCM uses AES forwards
 * in both directions, so one context can both seal and open. */
static void *openssl_create(const uint8_t key[AEAD_KEY_BYTES]) {
  EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
  if (context && EVP_EncryptInit_ex2(context, EVP_aes_256_gcm(), key, NULL, NULL)) return context;
  EVP_CIPHER_CTX_free(context);
  return NULL;
}

static void openssl_destroy(void *context) { EVP_CIPHER_CTX_free(context); }

/* If `out` is NULL, the bytes are only authenticated. */
static bool update(EVP_CIPHER_CTX *context, uint8_t *out, const uint8_t *in, size_t size) {
  int written;
  return size == 0 || (size <= INT_MAX && EVP_CipherUpdate(context, out, &written, in, (int)size));
}

static bool openssl_seal(void *context, const uint8_t *nonce, const uint8_t *header,
                         size_t header_size, const uint8_t *plain, size_t size, uint8_t *sealed) {
  OSSL_PARAM tag[] = {
      OSSL_PARAM_octet_string(OSSL_CIPHER_PARAM_AEAD_TAG, sealed + size, AEAD_TAG_BYTES),
      OSSL_PARAM_END};
  int written;
  return EVP_EncryptInit_ex2(context, NULL, NULL, nonce, NULL) &&
         update(context, NULL, header, header_size) && update(context, sealed, plain, size) &&
         EVP_EncryptFinal_ex(context, sealed + size, &written) &&
         EVP_CIPHER_CTX_get_params(context, tag);
}

static bool openssl_open(void *context, const uint8_t *nonce, const uint8_t *header,
                         size_t header_size, const uint8_t *sealed, size_t size, uint8_t *plain) {
  OSSL_PARAM tag[] = {
      OSSL_PARAM_octet_string(OSSL_CIPHER_PARAM_AEAD_TAG, (void *)(sealed + size), AEAD_TAG_BYTES),
      OSSL_PARAM_END};
  uint8_t nothing[1];
  int written;
  return EVP_DecryptInit_ex2(context, NULL, NULL, nonce, tag) &&
         update(context, NULL, header, header_size) && update(context, plain, sealed, size) &&
         EVP_DecryptFinal_ex(context, nothing, &written) == 1;
}

bool provider_openssl_is_in_fips_mode(void) {
  return EVP_default_properties_is_fips_enabled(NULL) || OSSL_PROVIDER_available(NULL, "fips");
}

const struct provider *provider_openssl(void) {
  static const struct provider provider = {.name = "OpenSSL",
                                           .create = openssl_create,
                                           .destroy = openssl_destroy,
                                           .seal = openssl_seal,
                                           .open = openssl_open};
  return &provider;
}
